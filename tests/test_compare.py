import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from compilebench.worker.check.arithmetic import Wider
from compilebench.worker.check.tolerance import Yardstick
from compilebench.worker.check.tolerances import LIMIT

EPS = torch.finfo(torch.float32).eps
SEEDS = st.integers(0, 2**31)
SIZES = st.integers(1, 3000)
SCALES = st.integers(-30, 30).map(lambda exponent: 10.0**exponent)


def noise(seed, size):
    return torch.randn(size, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def yardstick(truth, gradient=False):
    return Yardstick(truth.float(), truth, EPS, gradient)


@given(SEEDS, SIZES, SCALES)
def test_rounding_passes_and_a_thousandth_fails_at_any_scale(seed, size, scale):
    truth = noise(seed, size) * scale
    rounded = (truth * (1 + EPS * noise(seed + 1, size).clamp(-2, 2))).float()
    assert yardstick(truth).deviation(rounded).ratio < LIMIT
    assert yardstick(truth).deviation((truth * 1.001).float()).ratio > 100 * LIMIT
    assert yardstick(truth).deviation(torch.zeros(size)).ratio > 100 * LIMIT


@given(SEEDS, SIZES, st.data())
def test_one_wrong_element_is_found(seed, size, data):
    truth = noise(seed, size)
    values = truth.float()
    values[data.draw(st.integers(0, size - 1))] += 1e-3 * truth.abs().max()
    assert yardstick(truth).deviation(values).ratio > LIMIT


@given(SEEDS, SIZES, st.booleans())
def test_the_resolution_is_the_error_that_is_just_caught(seed, size, gradient):
    truth = noise(seed, size)
    stick = Yardstick((truth * (1 + 1e-5 * noise(seed + 1, size))).float(), truth, EPS, gradient)
    assert stick.deviation(truth * (1 + stick.resolution())).ratio == pytest.approx(1, rel=1e-3)


@given(st.lists(st.sampled_from([1.0, math.nan, math.inf, -math.inf]), min_size=2, max_size=2))
def test_nan_and_each_infinity_must_be_where_eager_has_them(pair):
    eager, compiled = (torch.tensor([2.0, value]) for value in pair)
    stick = Yardstick(eager, eager.double(), EPS, False)
    if repr(pair[0]) == repr(pair[1]):
        assert stick.misplaced(compiled) is None
        assert stick.deviation(compiled).ratio == 0
    else:
        assert stick.misplaced(compiled).tolist() == [False, True]


@pytest.mark.parametrize("mask", [-1e4, -1e9, -1e30])
@pytest.mark.parametrize("masked", [1, 90])
def test_masked_logits_do_not_hide_the_others(mask, masked):
    truth = noise(0, 100)
    truth[:masked] = mask
    values = truth.float()
    assert yardstick(truth).deviation(values).ratio < 1
    values[-1] += 1e-3
    assert yardstick(truth).deviation(values).ratio > LIMIT


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_float64_extremes_neither_vanish_nor_overflow(scale):
    truth = noise(0, 50) * scale
    stick = Yardstick(truth, None, 2.0**-52, False)
    assert stick.deviation(truth * (1 + 1e-9)).ours == pytest.approx(1e-9, rel=1e-3)


def test_a_scaled_gradient_stands_out_from_noise_of_its_own_size():
    truth = noise(0, 10_000)
    stick = Yardstick((truth + 0.03 * noise(1, 10_000)).float(), truth, EPS, gradient=True)
    assert stick.deviation(truth + 0.1 * noise(2, 10_000)).ratio < LIMIT
    assert stick.deviation(truth * 0.9).ratio > LIMIT


@given(
    *(st.tuples(st.integers(low, 3), st.integers(low, 3)) for low in (1, 1, 0, 1)), st.sampled_from([1, 4])
)
def test_the_reference_convolution_is_torchs(kernel, stride, padding, dilation, groups):
    layer = torch.nn.Conv2d(4, 4, kernel, stride, padding, dilation, groups).double()
    images = noise(0, (5, 4, 9, 11))
    with Wider(torch.float64, torch.float32).as_default():
        ours = layer(images)
    torch.testing.assert_close(ours, layer(images), rtol=1e-12, atol=1e-12)


def test_a_gradient_that_is_truly_zero_may_be_noisier_but_not_wrong():
    stick = Yardstick((1e-7 * noise(0, 100)).float(), 1e-16 * noise(1, 100), EPS, gradient=True)
    assert stick.deviation(1e-5 * noise(2, 100)).ratio < LIMIT
    assert stick.deviation(1e-2 * noise(2, 100)).ratio > LIMIT


def test_a_batch_statistic_may_be_summed_in_another_order_but_not_be_wrong():
    truth = noise(0, 64)
    stick = Yardstick(truth.float(), truth, EPS, gradient=False, statistic=True)
    assert stick.deviation((truth + 4e-6 * noise(1, 64)).float()).ratio < 10
    assert stick.deviation((truth * 1.0001).float()).ratio > 10
