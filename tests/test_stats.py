import contextlib
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import stdtrit

from compilebench.records.stats import estimate_speedup, student_95
from compilebench.worker.perf import timing

PAIRS = st.lists(st.tuples(st.floats(1e-6, 10), st.floats(1e-6, 10)), min_size=6, max_size=50)


@given(PAIRS)
def test_swapping_the_sides_inverts_the_speedup(pairs):
    eager, compiled = zip(*pairs, strict=True)
    forward, backward = estimate_speedup(eager, compiled), estimate_speedup(compiled, eager)
    assert forward.low <= forward.value <= forward.high
    assert (forward.value, forward.low) == pytest.approx((1 / backward.value, 1 / backward.high))
    assert forward.eager_s / forward.compiled_s == pytest.approx(forward.value)


def test_the_quantile_of_students_t_is_scipys():
    for freedom in [*range(1, 300), *random.Random(0).sample(range(300, 20_000), 10)]:
        assert student_95(freedom) == pytest.approx(stdtrit(freedom, 0.975), rel=1e-10)


def test_drift_and_an_interrupted_pair_leave_the_speedup_alone():
    compiled = [1 + index / 10 for index in range(10)]
    eager = [2 * seconds for seconds in compiled]
    eager[3] *= 50
    speedup = estimate_speedup(eager, compiled)
    assert (speedup.low, speedup.value, speedup.high) == pytest.approx((2, 2, 2))


class Machine:
    """A clock that only the two sides advance."""

    def __init__(self, noise, seed=0):
        self.now, self.order, self.noise, self.random = 0.0, [], noise, random.Random(seed)

    def side(self, name, seconds):
        def run():
            self.order.append(name)
            spike = 3 if self.noise and self.random.random() < 0.05 else 1
            self.now += seconds * spike * self.random.lognormvariate(0, self.noise)

        return lambda: contextlib.nullcontext(run)

    def sample(self, eager_s, compiled_s):
        return timing.sample(self.side("e", eager_s), self.side("c", compiled_s), lambda: self.now)


def test_the_sides_take_turns_to_go_first_and_a_quiet_machine_stops_early():
    machine = Machine(noise=0)
    samples = machine.sample(0.03, 0.01)
    timed = "".join(machine.order[-2 * len(samples.eager_s) :])
    assert timed == "ecce" * (len(timed) // 4)
    assert len(machine.order) > len(timed), "there was no warm-up"
    assert samples.speedup.value == pytest.approx(3)
    assert machine.now < 1.2


def test_a_noisy_machine_spends_the_budget_and_is_flagged():
    machine = Machine(noise=0.5)
    assert machine.sample(0.05, 0.05).speedup.noisy
    assert 3 < machine.now < 4


def test_very_quick_calls_are_averaged():
    samples = Machine(noise=0).sample(2e-5, 1e-5)
    assert samples.eager_s[0] == pytest.approx(2e-5)
    assert len(samples.eager_s) < 300


@pytest.mark.parametrize("noise", [0.02, 0.1])
def test_the_interval_holds_the_truth_95_times_in_100_despite_stopping_early(noise):
    speedups = [Machine(noise, seed).sample(0.03, 0.02).speedup for seed in range(500)]
    assert 0.92 <= sum(speedup.low <= 1.5 <= speedup.high for speedup in speedups) / 500 <= 0.98
