import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from compilebench import check
from compilebench.worker.check.arithmetic import Wider
from compilebench.worker.check.policy import POLICY
from compilebench.worker.check.tolerance import Tolerance

LIMIT = POLICY.limit
EPS = torch.finfo(torch.float32).eps
SEEDS = st.integers(0, 2**31)
SIZES = st.integers(1, 3000)
SCALES = st.integers(-30, 30).map(lambda exponent: 10.0**exponent)


def noise(seed, size):
    return torch.randn(size, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def tolerance(truth, eager=None, gradient=False):
    floor = EPS * (POLICY.batch_sum_ulps if gradient else 1)
    return Tolerance.of((truth if eager is None else eager).float(), truth, floor, gradient, POLICY)


@given(SEEDS, SIZES, SCALES)
def test_rounding_passes_and_a_thousandth_fails_at_any_scale(seed, size, scale):
    truth = noise(seed, size) * scale
    rounded = (truth * (1 + EPS * noise(seed + 1, size).clamp(-2, 2))).float()
    assert tolerance(truth).deviation(rounded).ratio < LIMIT
    assert tolerance(truth).deviation((truth * 1.001).float()).ratio > 100 * LIMIT
    assert tolerance(truth).deviation(torch.zeros(size)).ratio > 100 * LIMIT


@given(SEEDS, SIZES, st.data())
def test_one_wrong_element_is_found(seed, size, data):
    truth = noise(seed, size)
    values = truth.float()
    values[data.draw(st.integers(0, size - 1))] += 1e-3 * truth.abs().max()
    assert tolerance(truth).deviation(values).ratio > LIMIT


@given(SEEDS, SIZES, st.booleans())
def test_the_resolution_is_the_error_that_is_just_caught(seed, size, gradient):
    truth = noise(seed, size)
    allowed = tolerance(truth, truth * (1 + 1e-5 * noise(seed + 1, size)), gradient)
    assert allowed.deviation(truth * (1 + allowed.resolution())).ratio == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize("eager", [1.0, math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("compiled", [1.0, math.nan, math.inf, -math.inf])
def test_nan_and_each_infinity_must_be_where_eager_has_them(eager, compiled):
    def ending_in(value):
        return lambda x: torch.cat([x, torch.tensor([value])])

    result = check(ending_in(eager), torch.randn(1), backend=lambda *_: lambda x: [ending_in(compiled)(x)])
    if repr(eager) == repr(compiled):
        assert (result.status, result.error_ratio) == ("pass", 0)
    else:
        assert "1 of 2 values differ; at [1]" in result.reason


@pytest.mark.parametrize("mask", [-1e4, -1e9, -1e30])
@pytest.mark.parametrize("masked", [1, 90])
def test_masked_logits_do_not_hide_the_others(mask, masked):
    truth = noise(0, 100)
    truth[:masked] = mask
    values = truth.float()
    assert tolerance(truth).deviation(values).ratio < 1
    values[-1] += 1e-3
    assert tolerance(truth).deviation(values).ratio > LIMIT


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_float64_extremes_neither_vanish_nor_overflow(scale):
    truth = noise(0, 50) * scale
    allowed = Tolerance.of(truth, None, 2.0**-52, False, POLICY)
    found = allowed.deviation(truth * (1 + 1e-9))
    assert found.distance / found.size == pytest.approx(1e-9, rel=1e-3)


def test_a_scaled_gradient_stands_out_from_noise_of_its_own_size():
    truth = noise(0, 10_000)
    allowed = tolerance(truth, truth + 0.03 * noise(1, 10_000), gradient=True)
    assert allowed.deviation(truth + 0.1 * noise(2, 10_000)).ratio < LIMIT
    assert allowed.deviation(truth * 0.9).ratio > LIMIT


@given(
    *(st.tuples(st.integers(low, 3), st.integers(low, 3)) for low in (1, 1, 0, 1)), st.sampled_from([1, 4])
)
def test_the_reference_convolution_is_torchs(kernel, stride, padding, dilation, groups):
    layer = torch.nn.Conv2d(4, 4, kernel, stride, padding, dilation, groups).double()
    images = noise(0, (5, 4, 9, 11)).requires_grad_()

    def step():
        output = layer(images)
        return output, torch.autograd.grad(output, [images, *layer.parameters()], output.detach().cos())

    with Wider(torch.float64, torch.float32).as_default():
        ours = step()
    torch.testing.assert_close(ours, step(), rtol=1e-12, atol=1e-12)


def test_a_gradient_that_is_truly_zero_may_be_noisier_but_not_wrong():
    allowed = tolerance(1e-16 * noise(1, 100), 1e-7 * noise(0, 100), gradient=True)
    assert allowed.deviation(1e-5 * noise(2, 100)).ratio < LIMIT
    assert allowed.deviation(1e-2 * noise(2, 100)).ratio > LIMIT


@pytest.mark.parametrize(("error", "status"), [(4e-6, "pass"), (1e-4, "fail_accuracy")])
def test_a_batch_statistic_may_be_summed_in_another_order_but_not_be_wrong(error, status):
    model = torch.nn.BatchNorm1d(64)

    def backend(graph, _):
        def run(*args):
            outputs = graph(*args)
            model.running_mean.data.mul_(1 + error)
            return outputs

        return run

    assert check(model, noise(0, (32, 64)).float(), backend=backend, training=True).status == status


def test_a_float32_output_of_a_float64_model_is_held_to_float32s_rounding():
    def backend(error):
        return lambda graph, _: lambda *args: [out * (1 + error) for out in graph(*args)]

    right, wrong = (check(lambda x: x.exp().float(), noise(0, 100), backend=backend(e)) for e in (2e-7, 1e-4))
    assert (right.status, wrong.status) == ("pass", "fail_accuracy")
