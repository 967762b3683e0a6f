"""Could the check have seen a fault? A pass means nothing unless it could."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from compilebench.worker.check.tolerances import Baseline, Judgement
from compilebench.worker.state.snapshot import Key, Observation, Role

BLIND_GRADIENTS = 0.1  # the share of gradients that may be too noisy to check


@dataclass(frozen=True)
class Power:
    sensitivity: float | None
    blind_because: str = ""
    noisy_outputs: tuple[str, ...] = ()
    noisy: tuple[str, ...] = ()  # anything else for which zeros would have passed, on some call


def assess(baseline: Baseline, has_data: bool, varied: bool) -> Power:
    """`varied` is false if eager accepted no data but the user's own."""
    evidence = _evidence(baseline)
    gradients = {key for keys in baseline.changed for key in keys if key.role is Role.GRADIENT}
    caught = {key: _sensitivity(baseline, key) for key in evidence | gradients}
    graded = {key: value for key, value in caught.items() if value is not None}
    noisy_outputs, noisy_gradients = (
        tuple(sorted(key.name for key in keys if graded.get(key, 0) >= 1)) for keys in (evidence, gradients)
    )
    usable = [value for key, value in graded.items() if value < 1 or key in evidence]

    if noisy_outputs:
        blind = f"eager's own error in {noisy_outputs[0]} is so large that all zeros would have passed"
    elif not evidence & graded.keys():
        seen = (observation[key] for observation in baseline.eager for key in evidence & observation.keys())
        if all(each.values is None or each.values.isfinite().all() for each in seen):
            blind = "there is no output but zeros, so all zeros would have passed"
        else:
            blind = "eager's own output is NaN or infinite wherever it is not zero, so no value was checked"
    elif has_data and not _tells_calls_apart(baseline, evidence, any_shape=not varied):
        cause = (
            "the output hardly depends on the input"
            if varied
            else "eager took no other data (give later_inputs)"
        )
        blind = f"{cause}, so another input's output would have passed"
    elif len(noisy_gradients) > BLIND_GRADIENTS * len(gradients & graded.keys()):
        blind = (
            f"eager's own error is so large that zeros would have passed for {len(noisy_gradients)} gradients"
        )
    else:
        blind = ""
    return Power(max(usable, default=None), blind, noisy_outputs, tuple(_noisy(baseline)))


def _noisy(baseline: Baseline) -> Iterator[str]:
    for call, keys in enumerate(baseline.changed):
        for key in keys:
            yardstick = baseline.yardstick((call, key))
            if yardstick and not yardstick.is_zero() and baseline.limit * yardstick.resolution() >= 1:
                yield f"{key.name} on call {call + 1}"


def _evidence(baseline: Baseline) -> set[Key]:
    """The outputs or, for a model that works in place and returns none, what it changed."""
    results = {
        key
        for observation, keys in zip(baseline.eager, baseline.changed, strict=True)
        for key in keys
        if observation[key].values is not None or observation[key].scalar
    }
    outputs = {key for key in results if key.role is Role.OUTPUT}
    return outputs or {key for key in results if key.role in (Role.INPUT, Role.STATE)}


def _sensitivity(baseline: Baseline, key: Key) -> float | None:
    """On the call that shows most. None for what is zero on every call; 0 for what is compared exactly."""
    best = math.inf
    shown = False
    for call, keys in enumerate(baseline.changed):
        if key not in keys:
            continue
        seen = baseline.eager[call][key]
        if yardstick := baseline.yardstick((call, key)):
            if not yardstick.is_zero():
                shown, best = True, min(best, baseline.limit * yardstick.resolution())
        elif seen.scalar or (seen.values is not None and seen.values.any()):
            shown, best = True, min(best, 1.0 if baseline.mostly_ties((call, key)) else 0.0)
    return best if shown else None


def _tells_calls_apart(baseline: Baseline, evidence: set[Key], any_shape: bool) -> bool:
    for (call, ours), (_, theirs) in itertools.permutations(enumerate(baseline.eager), 2):
        # That the output for another shape would not have passed says nothing about the values.
        if any_shape or _input_forms(ours) == _input_forms(theirs):
            judgement = Judgement()
            for key in evidence:
                baseline.compare((call, key), ours.get(key), theirs.get(key), judgement)
                if judgement.differences:
                    return True
    return False


def _input_forms(observation: Observation) -> list[str]:
    return [
        seen.form for key, seen in observation.items() if key.role is Role.INPUT and seen.values is not None
    ]
