"""The sensitivity of a check that sees only integers, such as the tokens that a model generates."""

import contextlib
from dataclasses import replace

from compilebench.worker.check.arithmetic import Jitter, JitterOptions
from compilebench.worker.check.judge import Verdict
from compilebench.worker.check.runner import CallError, RunOptions
from compilebench.worker.check.stages import Evidence
from compilebench.worker.state.snapshot import same

SIZES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
ADVICE = (
    "only integers come out, so an error in the arithmetic behind them shows only where it changes one."
    " For a sharper check, also return the floating-point values that they come from, such as the logits"
)


def with_true_sensitivity(evidence: Evidence, verdict: Verdict) -> Verdict | None:
    """It is the smallest error in every operator that changes each call's result, or else 1.

    None if some result is a floating-point one, or if no inexact arithmetic was done.
    """
    runner, eager, found = evidence.runner, evidence.eager, verdict.sensitivity
    if found.smallest_error != 0:
        return None
    jitter = Jitter(JitterOptions(runner.case.seed, 1, basic_too=True), runner.policy)
    with contextlib.suppress(CallError):
        runner.step_under(jitter)
    if not jitter.has_moved:
        return None
    smallest = 1.0
    with contextlib.suppress(CallError):
        for size in SIZES:
            trace = runner.record(eager, RunOptions(jitter=JitterOptions(runner.case.seed, 1, True, size)))
            if not all(
                any(key not in ours or not same(ours[key], theirs[key]) for key in keys & found.errors.keys())
                for ours, theirs, keys in zip(trace, eager.trace, eager.changed, strict=True)
            ):
                break
            smallest = size
    return replace(verdict, overall_sensitivity=replace(found, errors=dict.fromkeys(found.errors, smallest)))
