import math
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from compilebench import check
from compilebench.worker.check import distance, offsets, trace
from compilebench.worker.check.arithmetic import JITTER_PERIOD, Jitter, JitterOptions
from compilebench.worker.check.policy import POLICY
from compilebench.worker.check.tolerance import Tolerance, _exponents
from compilebench.worker.state.snapshot import Key, Role, observe

SEEDS = st.integers(0, 2**31)
KEY = Key(Role.GRADIENT, "gradient")
FLOOR = POLICY.batch_sum_ulps * torch.finfo(torch.float32).eps


def noise(seed, size):
    return torch.randn(size, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def recorded(eager, other):
    return offsets.observe_offsets(observe({KEY: eager}), {KEY: other})[KEY]


@given(SEEDS, st.integers(1, 20_000), st.integers(300, 9000), st.integers(-40, 30), st.integers(-35, 30))
def test_pieces_give_the_measures_of_the_whole(seed, size, piece, exponent, reference_exponent):
    difference = (noise(seed, size) * 10.0**exponent).float()
    reference = (noise(seed + 1, size) * 10.0**reference_exponent).float()
    with mock.patch.object(distance, "PIECE", piece):
        (found,) = distance.distance(lambda *terms: terms, [difference, reference])
    d, r = difference.double().numpy(), reference.double().numpy()
    rms, sample = math.sqrt((d * d).mean()), np.sort(abs(d[:: size // distance.MEDIAN_SAMPLE | 1]))
    assert found[:3] == pytest.approx([rms, abs(d).max(), sample[(len(sample) - 1) // 2]], rel=1e-4, abs=0)
    assert found[3] == pytest.approx(abs(d @ r) / math.sqrt(r @ r * size), abs=1e-5 * rms)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("place", [0, 500, 999])
def test_one_value_that_is_not_finite_spoils_the_distance_whatever_its_piece(bad, place):
    values = noise(0, 1000)
    values[place] = bad
    with mock.patch.object(distance, "PIECE", 300):
        assert not np.isfinite(distance.size(values)).any()
    assert not distance.all_finite(values)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False, allow_subnormal=False), max_size=20))
def test_the_exponents_are_frexps(values):
    found = _exponents(torch.tensor(values, dtype=torch.float64))
    assert found.tolist() == sorted({math.frexp(value)[1] for value in values if value})


@given(SEEDS, st.integers(-20, 30), st.integers(-8, -2), st.integers(-8, 0), st.booleans())
def test_a_reference_kept_as_an_offset_gives_the_ratio_of_the_whole_one(seed, scale, own, wrong, is_scaled):
    truth = noise(seed, 5000) * 10.0**scale
    eager = (truth * (1 + 10.0**own * noise(seed + 1, 5000))).float()
    values = (truth * (1 + 10.0**wrong * (1 if is_scaled else noise(seed + 2, 5000)))).float()
    kept = recorded(eager, truth)
    assert kept.is_offset and kept.values.nbytes == truth.nbytes / 4
    whole = Tolerance.of(eager, truth, FLOOR, True, POLICY)
    lean = Tolerance.of(eager, kept.values, FLOOR, True, POLICY, is_offset=True)
    assert lean.deviation(values).ratio == pytest.approx(whole.deviation(values).ratio, rel=0.01, abs=0.01)
    assert lean.resolution() == pytest.approx(whole.resolution(), rel=0.01)


@pytest.mark.parametrize(
    ("eager", "truth"),
    [
        (1e-7 * noise(0, 5000), 1e-16 * noise(1, 5000)),  # zero in exact arithmetic
        (1e-36 * noise(0, 5000), 1e-36 * noise(0, 5000)),
        (noise(0, 5000), noise(0, 5000).index_fill(0, torch.tensor([7]), math.nan)),
        (noise(0, 5000).index_fill(0, torch.tensor([7]), math.inf), noise(0, 5000)),
    ],
)
def test_what_an_offset_would_distort_is_kept_whole(eager, truth):
    kept = recorded(eager.float(), truth)
    assert not kept.is_offset
    torch.testing.assert_close(kept.values, truth, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("error", "status"), [(0, "pass"), (1e-3, "fail_accuracy")])
def test_offsets_change_no_verdict_in_training(error, status, monkeypatch):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(96, 96), torch.nn.ReLU(), torch.nn.Linear(96, 64))

    def backend(graph, _):
        return lambda *args: [out + error * (out - out.detach()) for out in graph(*args)]

    lean = check(model, noise(0, (8, 96)).float(), backend=backend, training=True)
    monkeypatch.setattr(offsets, "FEWEST_ELEMENTS", math.inf)
    whole = check(model, noise(0, (8, 96)).float(), backend=backend, training=True)
    assert lean.status == whole.status == status
    assert (lean.error_ratio, lean.sensitivity) == pytest.approx(
        (whole.error_ratio, whole.sensitivity), rel=0.01
    )


def test_jitter_moves_a_large_tensor_alike_in_any_layout():
    values = noise(0, (3, JITTER_PERIOD - 9)).float()
    dense, strided = (
        Jitter(JitterOptions(0, 1, False), POLICY)._move(each) for each in (values, values.T.contiguous().T)
    )
    assert torch.equal(dense, strided)
    assert (dense != values).float().mean() > 0.9


@given(st.integers(0, 3 * trace.CHECKSUMMED // 4 - 1))
def test_a_digest_covers_every_element(place):
    values = torch.zeros(3 * trace.CHECKSUMMED // 4)
    before = trace.digest([observe({KEY: values})], [{KEY}])
    values[place] = 1e-45
    assert trace.digest([observe({KEY: values})], [{KEY}]) != before
