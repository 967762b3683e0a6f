"""Could the check have seen a fault? A pass means nothing unless it could."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from compilebench.worker.check.difference import Significance, difference
from compilebench.worker.check.tolerances import Tolerances
from compilebench.worker.check.trace import EagerRun
from compilebench.worker.state.snapshot import Key, Observation, Role


@dataclass(frozen=True)
class Sensitivity:
    errors: Mapping[Key, float]  # for each output and gradient, the smallest relative error that would fail
    why_inconclusive: str
    has_noisy_output: bool  # for which all zeros would have passed
    noisy: frozenset[str]  # everything for which all zeros would have passed on some call
    may_lie_in_weights: bool = False  # it is inconclusive in a way that freshly initialised weights often are

    @property
    def smallest_error(self) -> float | None:
        """Of the least sensitive output or gradient."""
        seen = (error for key, error in self.errors.items() if error < 1 or key.role is not Role.GRADIENT)
        return max(seen, default=None)

    def with_other_weights(self, other: "Sensitivity") -> "Sensitivity":
        """A fault is caught if either set of weights shows it."""
        keys = self.errors.keys() | other.errors.keys()
        errors = {key: min(each.errors.get(key, math.inf) for each in (self, other)) for key in keys}
        is_settled = self.may_lie_in_weights and not other.why_inconclusive
        return replace(self, errors=errors, why_inconclusive="" if is_settled else self.why_inconclusive)


def sensitivity(eager: EagerRun, tolerances: Tolerances) -> Sensitivity:
    by_key: dict[Key, float] = {}  # on the call that shows most. What is zero on every call is left out
    noisy = set()
    for call, key in eager.changed_places():
        if (error := _smallest_error(eager, tolerances, call, key)) is not None:
            by_key[key] = min(error, by_key.get(key, math.inf))
            if error >= 1 and (call, key) not in tolerances.ties:
                noisy.add(f"{key.name} on call {call + 1}")
    results = _results(eager)
    outputs = {key: error for key, error in by_key.items() if key in results}
    gradients = {key: error for key, error in by_key.items() if key.role is Role.GRADIENT}
    noisy_outputs = sorted(key.name for key, error in outputs.items() if error >= 1)
    noisy_gradients = sum(error >= 1 for error in gradients.values())

    is_finite = True
    if noisy_outputs:
        why = f"eager's own error in {noisy_outputs[0]} is so large that all zeros would have passed"
    elif eager.is_constant:
        why = ""
    elif not outputs:
        values = (seen[key].values for seen in eager.trace for key in results & seen.keys())
        if is_finite := all(each is None or each.isfinite().all() for each in values):
            why = "there is no output but zeros, so all zeros would have passed"
        else:
            why = "eager's own output is NaN or infinite wherever it is not zero, so no value was checked"
    elif eager.has_data and not _tells_calls_apart(eager, tolerances, results):
        if eager.has_other_data:
            why = "the output hardly depends on the input, so another input's output would have passed"
        else:
            why = "eager took no other data (give later_inputs), so another input's output would have passed"
    elif noisy_gradients > tolerances.policy.noisy_gradients * len(gradients):
        why = f"eager's own error is so large that zeros would have passed for {noisy_gradients} gradients"
    else:
        why = ""
    may_lie_in_weights = bool(why) and is_finite and not noisy_outputs
    return Sensitivity(outputs | gradients, why, bool(noisy_outputs), frozenset(noisy), may_lie_in_weights)


def _results(eager: EagerRun) -> set[Key]:
    """The outputs or, for a model that works in place and returns none, what it changed."""
    snapshots = ((key, eager.trace[call][key]) for call, key in eager.changed_places())
    keys = {key for key, snapshot in snapshots if snapshot.values is not None or snapshot.scalar}
    outputs = {key for key in keys if key.role is Role.OUTPUT}
    return outputs or {key for key in keys if key.role in (Role.INPUT, Role.STATE)}


def _smallest_error(eager: EagerRun, tolerances: Tolerances, call: int, key: Key) -> float | None:
    """None for zeros, and 0 for what is compared exactly."""
    if tolerance := tolerances.at(eager, (call, key)):
        limit = tolerances.policy.limit_for(eager.precision)
        return None if tolerance.is_zero() else limit * tolerance.resolution()
    snapshot, ties = eager.trace[call][key], tolerances.ties.get((call, key))
    if not snapshot.scalar and (snapshot.values is None or not snapshot.values.any()):
        return None
    is_mostly_ties = ties and ties.mask.numel() > 1 and 2 * int(ties.mask.sum()) > ties.mask.numel()
    return 1.0 if is_mostly_ties else 0.0


def _tells_calls_apart(eager: EagerRun, tolerances: Tolerances, results: set[Key]) -> bool:
    for (call, ours), (_, theirs) in itertools.permutations(enumerate(eager.trace), 2):
        # That the output for another shape would not have passed says nothing about the values.
        if not eager.has_other_data or _input_forms(ours) == _input_forms(theirs):
            found = (difference(theirs.get(key), (call, key), eager, tolerances) for key in results)
            if any(each and each.significance is Significance.WRONG for each in found):
                return True
    return False


def _input_forms(observation: Observation) -> list[str]:
    inputs = (snapshot for key, snapshot in observation.items() if key.role is Role.INPUT)
    return [snapshot.form for snapshot in inputs if snapshot.values is not None]
