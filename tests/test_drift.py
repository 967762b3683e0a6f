"""The judge of a training run, its sketches, and where its steps end."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from compilebench.worker.check.policy import POLICY
from compilebench.worker.script import drift
from compilebench.worker.script.drift import Kind, Step
from compilebench.worker.script.sketches import sketch
from compilebench.worker.script.steps import Steps, Unit


def run(*errors, passes=1, **more):
    """One step for each relative error of the weight."""
    extra = {name: sketch(value, Kind.STATE) for name, value in more.items()}
    weights = (sketch(torch.full((3,), 1.0 + error), Kind.PARAMETER) for error in errors)
    return [Step({}, (1.0,) * passes, {"weight": weight, **extra}) for weight in weights]


def parting(compiled, *noise, eager=None):
    return drift.judge(compiled, eager or run(0, 0, 0), noise, POLICY).parting


def test_a_difference_counts_only_beyond_eagers_own_drift_up_to_that_step():
    compiled = run(0, 1e-2, 1e-2)
    assert parting(compiled, run(0, 0, 1e-2)).step == 2
    assert "step 2: weight has relative error 1.0e-02" in parting(compiled).reason
    assert not parting(compiled, run(0, 0, 0), run(0, 2e-3, 0))
    assert not parting(run(1e-6, 1e-6, 1e-6))


def test_a_nan_or_a_state_of_its_own_is_a_difference():
    assert parting(run(0, 0, float("nan")), run(0.01, 0.01, 0.01)).step == 3
    assert "only in the compiled run" in parting(run(0, momentum=torch.ones(2))).reason
    assert not parting(run(0, 0, 0, momentum=torch.zeros(2)))


def test_nothing_is_compared_after_a_step_that_a_scaler_skipped():
    found = drift.judge(run(0) + run(1, passes=2) + run(1), run(0, 0, 0), [], POLICY)
    assert (found.steps, found.parting) == (1, None)


def test_a_run_that_stops_stepping_has_parted_unless_rounding_stops_eager_too():
    assert parting(run(0), run(0, 0, 0)).step == 2
    assert parting(run(0) + run(0, 0, passes=9)).step == 2
    assert not parting(run(0), run(0))


def test_steps_in_which_anything_would_pass_do_not_count():
    assert drift.judge(run(0, 0, 0), run(0, 0, 0), [run(0, 0.5, 0)], POLICY).steps == 1


@given(st.integers(1, 20_000) | st.just(1_100_000), st.integers(0, 2**16), st.sampled_from([0.0, 0.01, 1.0]))
def test_a_sketch_keeps_the_length_of_any_difference(size, seed, density):
    generator = torch.Generator().manual_seed(seed)
    weights = torch.randn(size, generator=generator)
    change = (torch.rand(size, generator=generator) < density).float()
    change[seed % size] = 1
    sketches = [sketch(each, Kind.PARAMETER).values for each in (weights, weights + change)]
    assert np.linalg.norm(np.subtract(*sketches)) == pytest.approx(float(change.norm()), rel=0.25)


@pytest.mark.parametrize(("order", "count"), [("aaa", 3), ("ababab", 3), ("aabbbb", 5), ("abcabc", 2)])
def test_optimizers_that_take_turns_share_a_step(order, count):
    steps = Steps(Unit.OPTIMIZER)
    for optimizer in order:
        steps.count(Unit.OPTIMIZER, optimizer)
    assert steps.counts[Unit.OPTIMIZER] == count
