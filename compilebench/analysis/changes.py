"""Judges the figures of one case. A shift is the natural logarithm of new over old."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from compilebench.analysis.run_table import Entry, Figure, Metric
from compilebench.analysis.significance import margin

COMPILE_THRESHOLD, LEAST_COMPILE_S = 0.3, 1.0
MEMORY_THRESHOLD, LEAST_MEMORY_MB = 0.05, 1.0


class Verdict(StrEnum):
    REGRESSED = "regressed"
    MISSING = "missing"
    NEW = "new"
    CHANGED = "changed"  # it failed on both sides, in different ways
    IMPROVED = "improved"
    NOT_COMPARABLE = "not comparable"
    UNCHANGED = "unchanged"


@dataclass(frozen=True)
class Limits:
    """As shifts."""

    threshold: float  # the least change of a latency or a speedup that matters
    drift: float  # how far the machine may move eager and compiled together
    tests: int = 1
    slowest: float = 0.0  # how far it was seen to move them, each way
    fastest: float = 0.0

    def given(self, pairs: Iterable[tuple[Entry, Entry]]) -> "Limits":
        moves = [move for old, new in pairs if (move := moved_together(old, new)) is not None]
        seen = [0.0, *(max(-self.drift, min(move, self.drift)) for move in moves)]
        return replace(self, tests=len(moves) or 1, slowest=max(seen), fastest=min(seen))

    def machine(self, shift: float) -> float:
        """How much of a shift in this direction the machine was seen to be good for."""
        return self.slowest if shift > 0 else -self.fastest


@dataclass(frozen=True)
class Change:
    verdict: Verdict
    old: Figure | None
    new: Figure | None

    @property
    def shift(self) -> float | None:
        return None if self.verdict is Verdict.NOT_COMPARABLE else shift(self.old, self.new)


def shift(old: Figure | None, new: Figure | None) -> float | None:
    return math.log(new.value) - math.log(old.value) if old and new and old.unit == new.unit else None


def moved_together(old: Entry, new: Entry) -> float | None:
    """The part of their shifts that the two latencies share, which may be the machine's doing."""
    shifts = _shifts(old, new)
    if Metric.EAGER not in shifts:
        return None
    return sorted([0.0, shifts[Metric.EAGER], shifts[Metric.COMPILED]])[1]


def beyond(worsening: float, limit: float) -> Verdict:
    if abs(worsening) <= limit:
        return Verdict.UNCHANGED
    return Verdict.REGRESSED if worsening > 0 else Verdict.IMPROVED


def judge(old: Entry, new: Entry, limits: Limits | None) -> dict[Metric, Change]:
    """`limits` is None for cases that are not comparable."""
    verdicts = _verdicts(old, new, limits) if limits else {}
    changes = {}
    for metric in Metric:
        before, after = old.figures.get(metric), new.figures.get(metric)
        if before and after:
            changes[metric] = Change(verdicts.get(metric, Verdict.NOT_COMPARABLE), before, after)
        elif before or after:
            changes[metric] = Change(Verdict.MISSING if before else Verdict.NEW, before, after)
    return changes


def _shifts(old: Entry, new: Entry) -> dict[Metric, float]:
    shifts = ((metric, shift(old.figures.get(metric), new.figures.get(metric))) for metric in Metric)
    return {metric: value for metric, value in shifts if value is not None}


def _verdicts(old: Entry, new: Entry, limits: Limits) -> dict[Metric, Verdict]:
    shifts, verdicts = _shifts(old, new), {}
    if Metric.SPEEDUP in shifts:
        least = max(limits.threshold, margin([old.error, new.error], limits.tests))
        verdicts[Metric.SPEEDUP] = beyond(-shifts[Metric.SPEEDUP], least)
    if Metric.EAGER in shifts:
        verdicts |= _latencies(
            shifts[Metric.EAGER], shifts[Metric.COMPILED], verdicts[Metric.SPEEDUP], limits
        )
    # These have one sample each, and so no test but size.
    for metric, threshold, least, machine in (
        (Metric.COMPILE, COMPILE_THRESHOLD, LEAST_COMPILE_S, limits.machine(shifts.get(Metric.COMPILE, 0))),
        (Metric.MEMORY, MEMORY_THRESHOLD, LEAST_MEMORY_MB, 0.0),
    ):
        if metric in shifts:
            small = abs(new.figures[metric].value - old.figures[metric].value) < least
            limit = math.log1p(threshold) + machine
            verdicts[metric] = beyond(shifts[metric], math.inf if small else limit)
    return verdicts


def _latencies(eager: float, compiled: float, speedup: Verdict, limits: Limits) -> dict[Metric, Verdict]:
    """A latency has changed if it moved further than the machine can, or if it is why the speedup did."""
    too_far = max(limits.drift, limits.threshold)
    verdicts = {Metric.EAGER: beyond(eager, too_far), Metric.COMPILED: beyond(compiled, too_far)}
    if speedup is not Verdict.UNCHANGED:
        if beyond(compiled, limits.threshold) is speedup:
            verdicts[Metric.COMPILED] = speedup
        elif verdicts[Metric.EAGER] is Verdict.UNCHANGED:
            verdicts[Metric.EAGER] = beyond(eager, limits.threshold + limits.machine(eager))
    return verdicts
