"""For each threshold, a fault or a control that is judged rightly with its value and wrongly with another."""

import functools
import math
from dataclasses import fields, replace

import pytest
import torch
from cases import result_of
from faults import planted
from test_second_weights import deep, fresh, short_changes_the_last_window
from torch import nn

from compilebench.worker.check.judge import judge
from compilebench.worker.check.policy import POLICY
from compilebench.worker.check.tolerances import NoiseRun, tolerances
from compilebench.worker.check.trace import EagerRun
from compilebench.worker.context import WorkerContext
from compilebench.worker.measuring import MeasureOptions
from compilebench.worker.state.snapshot import Key, Role, Snapshot
from compilebench.worker.state.workload import Workload

OUTPUT, GRADIENT = Key(Role.OUTPUT, "output"), Key(Role.GRADIENT, "gradient")


def noise(seed, size=1000):
    return torch.randn(size, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


TRUTH = noise(0)
MASKED = torch.cat([TRUTH, torch.tensor([-1e9])])


def status(policy, compiled, truth=TRUTH, eager=None, key=OUTPUT, dtype=torch.float32, jitter=None, calls=1):
    """Of one tensor, beside an output that is right. Only the first call has a reference."""

    def trace(values, dtype=dtype, calls=calls):
        right = {Key(Role.OUTPUT, "other"): Snapshot("t", TRUTH.to(dtype), (1,))}
        return [right | {key: Snapshot("t", values.to(dtype), (1,))} for _ in range(calls)]

    recorded = trace(truth if eager is None else eager)
    run = EagerRun(recorded, [set(call) for call in recorded], dtype, has_data=False)
    reference = None if dtype == torch.float64 else trace(truth, torch.float64, calls=1)
    noise_runs = [NoiseRun(*map(trace, jitter))] if jitter else []
    return judge(trace(compiled), run, tolerances(run, reference, noise_runs, policy)).status


def judged(*args, **kwargs):
    return lambda policy: status(policy, *args, **kwargs)


def ran(build, backend, field="status", context=None, **axes):
    @functools.cache
    def run(policy):
        options = MeasureOptions(flops=False, policy=policy)
        return getattr(result_of(build, backend, options, context, **axes), field)

    return run


def scaled(factor):
    return lambda graph, _: planted.on_outputs(graph, lambda y: y * factor)


def catalog_model(cancelling=0.0):
    """Adding and subtracting a large number makes eager noisy."""
    layer = nn.Linear(64, 64)
    return Workload.drawn(lambda x: layer(x) + cancelling - cancelling, lambda: torch.randn(16, 64), 16)


def argmax_with_ties():
    weight = torch.randn(3, 8).repeat(2, 1)
    return Workload.of(lambda x: nn.functional.linear(x, weight).argmax(-1), [torch.randn(64, 8)])


def frozen_weights(graph, examples):
    weights = {
        at: each.detach().clone() for at, each in enumerate(examples) if isinstance(each, nn.Parameter)
    }
    return lambda *args: graph(
        *(x + (weights[at] - x).detach() if at in weights else x for at, x in enumerate(args))
    )


class RoomForGrowthOfTwo(WorkerContext):
    def fits(self, weights, growth):
        return growth <= 2


def linear():
    return Workload.of(nn.Linear(64, 64), [torch.randn(16, 64)])


half = judged(TRUTH + 0.025 * noise(1), dtype=torch.bfloat16)
zero = {"truth": 1e-16 * noise(1), "eager": 1e-7 * noise(2), "key": GRADIENT}
pooling_fault = ran(lambda: Workload.built_by(deep), short_changes_the_last_window, mode="training")
few = noise(0, 4)
ONE = torch.eye(1, 1000)[0]

PINS = {
    "limit": (100, judged(TRUTH * (1 + 5e-6)), "fail_accuracy"),
    "half_limit": (10, half, "fail_accuracy"),
    "half_ulps": (1, half, "fail_accuracy"),
    "batch_sum_ulps": (1, judged(TRUTH + 4e-6 * noise(1), key=GRADIENT), "pass"),
    "float64_ulps": (1, judged(TRUTH + 1e-13 * noise(1), dtype=torch.float64), "pass"),
    "true_zero": (0, judged(1e-5 * noise(3), **zero), "pass"),
    "zero_gradient_slack": (1, judged(1e-5 * noise(3), **zero), "pass"),
    "zero_spread": (0, judged(1e-5 * noise(3), calls=2, **zero), "pass"),
    "scaling_sigmas": (
        0,
        judged(few * 1.005, few, few + 1e-3 * few.flip(0) * torch.tensor([1, 1, -1, -1]), GRADIENT),
        "pass",
    ),
    "least_scaling_share": (
        1,
        judged(TRUTH * 0.9, eager=TRUTH + 0.03 * noise(1), key=GRADIENT),
        "fail_accuracy",
    ),
    "band_gap": (math.inf, judged(MASKED + 1e-3, MASKED), "fail_accuracy"),
    "band_error": (
        math.inf,
        judged(*(torch.cat([TRUTH, 1e-12 * (noise(1) + error * noise(2))]) for error in (0, 0, 0.5))),
        "pass",
    ),
    "jitter_ulps": (1e-9, ran(argmax_with_ties, planted.rounding_noise, "wrong"), None),
    "half_jitter_ulps": (64, ran(linear, scaled(1.1), dtype="bfloat16"), "fail_accuracy"),
    "kink_weight": (0, judged(TRUTH + 0.01 * ONE, jitter=(TRUTH + 0.01 * ONE, TRUTH)), "pass"),
    "slope_weight": (
        0,
        judged(TRUTH + 1e-5 * noise(1), jitter=(TRUTH + 1e-3 * noise(2), TRUTH - 1e-3 * noise(2))),
        "pass",
    ),
    "first_call_ratio": (10, ran(catalog_model, scaled(1 + 2e-6), "decided_by"), "reference"),
    "first_call_ulps": (1e9, ran(lambda: catalog_model(1e3), "eager", "decided_by"), "reference"),
    "noisy_ulps": (1e9, ran(lambda: catalog_model(3e4), "eager", "decided_by"), "second eager run"),
    "noisy_gradients": (1, judged(TRUTH, eager=TRUTH + noise(1), key=GRADIENT), "inconclusive"),
    "reference_memory": (1, ran(linear, "eager", "reference", RoomForGrowthOfTwo()), "eager"),
    "step_size": (0, ran(catalog_model, frozen_weights, mode="training"), "fail_accuracy"),
    "half_gradient_ulps": (
        0.25,
        judged(few.bfloat16() * (1 + 2**-6), few.bfloat16().double(), key=GRADIENT, dtype=torch.bfloat16),
        "pass",
    ),
    "kinked_sensitivity": (1, pooling_fault, "fail_accuracy"),
    "second_weights_half_limit": (
        1e9,
        ran(lambda: Workload.built_by(fresh), planted.dead_layer, dtype="bfloat16"),
        "fail_accuracy",
    ),
    "second_weights_limit": (1e9, pooling_fault, "fail_accuracy"),
}


@pytest.mark.parametrize("name", [field.name for field in fields(POLICY)])
def test_each_threshold_decides_some_case(name):
    other, outcome, right = PINS[name]
    assert outcome(POLICY) == right
    assert outcome(replace(POLICY, **{name: other})) != right
