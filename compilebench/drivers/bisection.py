"""Finds the first of several torches in which a case goes wrong."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from compilebench.analysis.changes import Change, Thresholds, figure_changes, obstacles
from compilebench.records.result import Result, Status
from compilebench.runs.rows import Metric, Row

COMPILERS_FAULT = (Status.FAIL_TO_RUN, Status.NOT_COMPILED, Status.FLAKY)
DIED = (Status.CRASH, Status.TIMEOUT, Status.OOM)


class Outcome(StrEnum):
    GOOD = "good"
    BAD = "bad"
    SKIPPED = "skipped"


class Trial(NamedTuple):
    outcome: Outcome
    why: str = ""


def judged(result: Result, sought: Status) -> Trial:
    """`sought` is the case's status in the run. If that is a failure, one of another kind is not blamed."""
    status = result.status
    has_compiled = bool(result.reference)  # which is known once the eager runs are over
    is_compilers = status in COMPILERS_FAULT or (status in DIED and has_compiled)
    if status is Status.FAIL_ACCURACY or (is_compilers and (status is sought or not sought.is_failure)):
        return Trial(Outcome.BAD, str(result))
    return Trial(Outcome.GOOD if result else Outcome.SKIPPED, str(result))


def judged_for_speed(row: Row, first: Row, thresholds: Thresholds) -> Trial:
    """A case that passes, against the first torch in which it did, by `compare`'s rule."""
    if not row.speedup:
        return Trial(Outcome.SKIPPED, "it passes, but could not be timed")
    if differing := obstacles(first, row):
        return Trial(Outcome.SKIPPED, f"it passes, but has another {', '.join(differing)}")
    figures = figure_changes(first, row, thresholds.given([(first, row)]))
    speed, latency = figures[Metric.SPEEDUP], figures[Metric.COMPILED]
    if latency.change is Change.REGRESSED:
        return Trial(
            Outcome.BAD, f"slower: {latency.old} -> {latency.new}, speedup {speed.old} -> {speed.new}"
        )
    return Trial(Outcome.GOOD, f"pass: {latency.new}, speedup {speed.new}")


def search(count: int, attempt: Callable[[int], Outcome]) -> tuple[int | None, int | None]:
    """The first bad place, and the last good one before it. All between them were skipped.

    The oldest come first, until one is good. Then the newest, until one is bad, since a fault may have been
    fixed again. Then the rest are halved.
    """
    untried = list(range(count))
    good = bad = None
    while untried:
        place = untried.pop(0 if good is None else -1 if bad is None else len(untried) // 2)
        outcome = attempt(place)
        if outcome is Outcome.BAD:
            bad, untried = place, [other for other in untried if other < place]
        elif outcome is Outcome.GOOD and (good is None or bad is not None):
            good, untried = place, [other for other in untried if other > place]
    return bad, good
