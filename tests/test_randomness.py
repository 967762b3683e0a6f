"""Models that draw random numbers, under compilers that have generators of their own."""

import pytest
import torch
import torch.nn.functional as F
from cases import result_of
from faults import planted
from torch import nn

from compilebench import check
from compilebench.worker.measuring import MeasureOptions
from compilebench.worker.state.workload import Workload


def dropout():
    return nn.Sequential(nn.Linear(32, 64), nn.Softplus(), nn.Dropout(0.2), nn.Linear(64, 32)), torch.randn(
        64, 32
    )


def own_generator(drop):
    """As Inductor does, it drops as eager would under fallback_random, and otherwise with `drop`."""

    def backend(graph, examples):
        if torch._inductor.config.fallback_random:
            return graph.forward
        return planted.rewrite(graph, planted._nodes(graph, "dropout"), lambda _, args, __: drop(*args[:2]))

    return backend


def mask(x, p, shape=None, generator=None):
    return (torch.rand(shape or x.shape, generator=generator) > p) / (1 - p)


def other_mask_backward(x, p):
    backward = x * mask(x, p)
    return (x * mask(x, p)).detach() + backward - backward.detach()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dtype", ["native", "amp-bfloat16"])
def test_other_draws_from_the_same_distribution_pass(seed, dtype):
    result = check(
        dropout,
        backend=own_generator(lambda x, p: x * mask(x, p).to(x)),
        training=True,
        seed=seed,
        dtype=dtype,
    )
    assert (result.status, result.eager_rng) == ("pass", True)


@pytest.mark.parametrize(
    "drop",
    [
        lambda x, p: x * mask(x, 0.3),
        lambda x, p: x * mask(x, p) * (1 - p),
        lambda x, p: x * mask(x, p, (1, 64)),
        lambda x, p: x * mask(x, p, generator=torch.Generator().manual_seed(0)),
        other_mask_backward,
    ],
    ids=["rate", "unscaled", "shared by the batch", "same on every call", "other mask backward"],
)
def test_wrong_draws_are_caught(drop):
    result = check(dropout, backend=own_generator(drop), training=True)
    assert (result.status, result.decided_by) == ("fail_accuracy", "random numbers")


def test_a_mask_that_differs_backward_fails_on_eagers_draws_too():
    def call(target, args, kwargs):
        backward = args[0] * mask(*args[:2], generator=torch.Generator().manual_seed(0))
        return target(*args, **kwargs).detach() + backward - backward.detach()

    result = check(
        dropout, backend=lambda gm, _: planted.rewrite(gm, planted._nodes(gm, "dropout"), call), training=True
    )
    assert (result.status, result.wrong.role) == ("fail_accuracy", "gradient")


def test_the_default_compile_is_the_one_that_is_timed():
    calls = []
    backend = own_generator(lambda x, p: calls.append(None) or x * mask(x, p))
    options = MeasureOptions(compile_time=True, speed=True)
    result = result_of(lambda: Workload.built_by(dropout), backend, options, mode="training")
    assert result
    assert len(calls) > len(result.timing.compiled_s) > 50


def test_inductor_passes_with_dropout_and_with_noise_in_another_layout():
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.spread = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 4, 3)

        def forward(self, image):
            std = self.spread(F.dropout(self.stem(image).tanh(), 0.1)).exp()
            return std * torch.randn_like(std)

    assert check(Encoder(), torch.randn(2, 3, 12, 12), training=True)


def shipped(fault):
    """The fault is only in the program that has the compiler's own generator."""

    def backend(graph, examples):
        if torch._inductor.config.fallback_random:
            return graph.forward
        program = fault(graph, examples)
        return lambda *args: (torch.rand(()), program(*args))[1]

    return backend


def in_bfloat16(graph, examples):
    return planted.on_outputs(graph, torch.Tensor.bfloat16)


def nan_gradient(graph, examples):
    def change(output):
        output.register_hook(lambda gradient: gradient * torch.nan)
        return output

    return planted.on_outputs(graph, change)


@pytest.mark.parametrize(
    "fault",
    [planted.lost_gradient, planted.halved_gradient, planted.clobbers_input, in_bfloat16, nan_gradient],
)
def test_all_that_the_default_compile_does_is_checked(fault):
    result = check(dropout, backend=shipped(fault), training=True)
    assert (result.status, result.decided_by) == ("fail_accuracy", "random numbers")


class Noisy(nn.Module):
    """Its noise is switched off at first."""

    def __init__(self):
        super().__init__()
        self.layer, self.strength = nn.Linear(32, 32), nn.Parameter(torch.zeros(32))

    def forward(self, x):
        return self.layer(x) + self.strength * F.dropout(x, 0.2)


@pytest.mark.parametrize(("rate", "status"), [(0.2, "pass"), (0.6, "fail_accuracy")])
def test_draws_that_new_weights_hide_are_judged_on_the_second_set(rate, status):
    backend = own_generator(lambda x, p: x * mask(x, rate))
    assert check(lambda: (Noisy(), torch.randn(64, 32)), backend=backend).status == status


@pytest.mark.parametrize("seed", range(8))
def test_a_router_that_flips_is_no_disagreement(seed):
    def build():
        router, experts = nn.Linear(16, 4), nn.Linear(16, 4)

        def model(x):
            return (
                experts(x).gather(1, router(F.dropout(x, 0.2)).argmax(1, keepdim=True)) * router(x).sigmoid()
            )

        return model, torch.randn(512, 16)

    assert check(build, backend=own_generator(lambda x, p: x * mask(x, p)), training=True, seed=seed)
