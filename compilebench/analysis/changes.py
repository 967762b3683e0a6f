"""The one rule for whether a case has changed. A shift is the natural logarithm of new over old."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

from compilebench.analysis.known_failures import fails_otherwise
from compilebench.analysis.pairing import Pair
from compilebench.records.result import Status
from compilebench.records.stats import margin
from compilebench.runs.rows import FAILED, Figure, Metric, Row

# These have one sample each, so only the size of a change is tested: as a fraction, and in seconds or MB.
LEAST_CHANGES = {Metric.COMPILE: (0.3, 1.0), Metric.MEMORY: (0.05, 1.0)}
# The same kernels on the same libraries differ in speed from one process to the next. This allows for it.
SAME_CODE_THRESHOLD = 0.25

OUTPUT_CHANGED = "eager's own output changed, by more than rounding explains"
TIMING_LOST = "it passes, but could no longer be timed; `compilebench show` says why"


class Change(StrEnum):
    REGRESSED = "regressed"
    MISSING = "missing"
    NEW = "new"
    CHANGED = "changed"  # it failed on both sides, in different ways
    IMPROVED = "improved"
    NOT_COMPARABLE = "not comparable"
    UNCHANGED = "unchanged"


@dataclass(frozen=True)
class Thresholds:
    threshold: float = 0.05  # the smallest fraction by which a latency or a speedup can be said to change
    drift: float = 1.0  # the fraction by which the machine itself may slow eager and compiled together
    tests: int = 1  # how many speedups are tested at once
    slowest: float = 0.0  # the furthest that the machine was seen to shift them, each way
    fastest: float = 0.0
    runs: int = 1  # each figure is the median of at least this many runs
    same_libraries: bool = False  # both sides are known to have loaded the very same native code

    def for_code_of(self, pairs: Iterable[Pair]) -> "Thresholds":
        """If Inductor generated the same code on both sides, a small change in speed is noise."""
        is_same = self.same_libraries and all(
            old
            and new
            and new.group.backend == "inductor"
            and new.kernels is not None
            and old.code_digest == new.code_digest
            for old, new in pairs
        )
        return replace(self, threshold=max(self.threshold, SAME_CODE_THRESHOLD)) if is_same else self

    def given(self, pairs: Iterable[Pair]) -> "Thresholds":
        """With the number of tests, and the drift that these pairs show."""
        moves, most = shared_shifts(pairs), math.log1p(self.drift)
        seen = [0.0, *(max(-most, min(move, most)) for move in moves)]
        return replace(self, tests=len(moves) or 1, slowest=max(seen), fastest=min(seen))

    def least(self, metric: Metric) -> float:
        """The shift that a figure must exceed by itself, before chance and drift are allowed for."""
        if metric in LEAST_CHANGES:
            return math.log1p(LEAST_CHANGES[metric][0])
        return math.log1p(self.threshold if metric is Metric.SPEEDUP else max(self.threshold, self.drift))

    def drift_seen(self, shift: float) -> float:
        """How far the machine was seen to move latencies in the direction of `shift`."""
        return self.slowest if shift > 0 else -self.fastest


class FigureChange(NamedTuple):
    change: Change
    old: Figure | None
    new: Figure | None

    @property
    def shift(self) -> float | None:
        return None if self.change is Change.NOT_COMPARABLE else _shift(self.old, self.new)


@dataclass(frozen=True)
class CaseChange:
    key: str
    old: Row | None
    new: Row | None
    status: Change
    figures: dict[Metric, FigureChange] = field(default_factory=dict)
    obstacles: dict[str, tuple[object, object]] = field(default_factory=dict)  # the conditions that differ
    left_out: str = ""  # why the new side lacks it, if that is on purpose
    output_changed: bool = False
    timing_lost: bool = False
    failure_changed: bool = False

    @property
    def code_changed(self) -> bool | None:
        """None unless both sides recorded their generated code."""
        if self.old and self.new and self.old.code_digest and self.new.code_digest:
            return self.old.code_digest != self.new.code_digest
        return None

    @property
    def overall(self) -> Change:
        if self.status is not Change.UNCHANGED:
            return self.status
        changes = {figure.change for figure in self.figures.values()}
        if Change.REGRESSED in changes or self.output_changed or self.timing_lost:
            return Change.REGRESSED
        if self.failure_changed:
            return Change.CHANGED
        if self.obstacles:
            return Change.NOT_COMPARABLE
        return Change.IMPROVED if Change.IMPROVED in changes else Change.UNCHANGED

    @property
    def fails(self) -> bool:
        if self.new and self.new.unfinished:
            return True
        if self.status is Change.MISSING:
            return bool(self.old and self.old.passed) and not self.left_out
        if self.status is Change.NEW:
            return bool(self.new and self.new.failed)
        return self.overall is Change.REGRESSED or self.output_changed


def case_change(old: Row, new: Row, is_timed: bool) -> CaseChange:
    """All but the figures, for a case that ran on both sides. `is_timed` describes the new run."""
    same_inputs = not _differing(old.conditions.inputs, new.conditions.inputs)
    return CaseChange(
        new.key,
        old,
        new,
        _status_change(old, new),
        obstacles=obstacles(old, new),
        output_changed=same_inputs and _output_changed(old.fingerprint, new.fingerprint),
        timing_lost=is_timed and new.passed and bool(old.speedup) and not new.speedup,
        failure_changed=old.failed and new.failed and fails_otherwise(old, new, same_inputs),
    )


def figure_changes(old: Row, new: Row, thresholds: Thresholds) -> dict[Metric, FigureChange]:
    """One for each figure that either side has."""
    figures = {metric: (old.figure(metric), new.figure(metric)) for metric in Metric}
    shifts = {metric: shift for metric, both in figures.items() if (shift := _shift(*both)) is not None}
    if old.cached or new.cached:  # the time then depends on what the cache happened to hold
        shifts.pop(Metric.COMPILE, None)
    changes = {} if obstacles(old, new) else _judge(old, new, shifts, thresholds)
    found = {}
    for metric, (before, after) in figures.items():
        if before and after:
            found[metric] = FigureChange(changes.get(metric, Change.NOT_COMPARABLE), before, after)
        elif before or after:
            found[metric] = FigureChange(Change.MISSING if before else Change.NEW, before, after)
    return found


def obstacles(old: Row, new: Row) -> dict[str, tuple[object, object]]:
    """The conditions that keep two rows' figures from being compared, each with its two values."""
    return {} if old.conditions is new.conditions else _differing(old.conditions.work, new.conditions.work)


def shared_shifts(pairs: Iterable[Pair]) -> list[float]:
    """For each comparable pair, the shift that both latencies share, which may be the machine's doing."""
    return [
        sorted([0.0, math.log(new.eager_ms / old.eager_ms), math.log(new.compiled_ms / old.compiled_ms)])[1]
        for old, new in pairs
        if old and old.eager_ms and old.compiled_ms and new and new.eager_ms and new.compiled_ms
        if not obstacles(old, new)
    ]


def beyond(worsening: float, limit: float) -> Change:
    if abs(worsening) <= limit:
        return Change.UNCHANGED
    return Change.REGRESSED if worsening > 0 else Change.IMPROVED


def _judge(old: Row, new: Row, shifts: dict[Metric, float], thresholds: Thresholds) -> dict[Metric, Change]:
    changes = {}
    for metric, shift in shifts.items():
        limit = thresholds.least(metric)
        if metric is Metric.SPEEDUP and abs(shift) > limit:  # chance can only raise the limit
            chance = margin([old.error, new.error], thresholds.tests) / math.sqrt(thresholds.runs)
            shift, limit = -shift, max(limit, chance)
        elif metric is Metric.COMPILE:
            limit += thresholds.drift_seen(shift)
        if metric in LEAST_CHANGES and (before := old.figure(metric)) and (after := new.figure(metric)):
            limit = math.inf if abs(after.value - before.value) < LEAST_CHANGES[metric][1] else limit
        changes[metric] = beyond(shift, limit)

    # A latency that moved less than the machine can has still changed, if it is why the speedup did.
    if Metric.EAGER in shifts and (speedup := changes[Metric.SPEEDUP]) is not Change.UNCHANGED:
        eager, least = shifts[Metric.EAGER], thresholds.least(Metric.SPEEDUP)
        if beyond(shifts[Metric.COMPILED], least) is speedup:
            changes[Metric.COMPILED] = speedup
        elif changes[Metric.EAGER] is Change.UNCHANGED:
            changes[Metric.EAGER] = beyond(eager, least + thresholds.drift_seen(eager))
    return changes


def _status_change(old: Row, new: Row) -> Change:
    if old.status == new.status:
        return Change.UNCHANGED
    if new.passed:
        return Change.IMPROVED
    # One way of not running is no worse than another, but a wrong result is worse than either.
    worse = old.passed or (new.status == Status.FAIL_ACCURACY and old.status != FAILED)
    return Change.REGRESSED if worse else Change.UNCHANGED


def _output_changed(old: tuple[float, ...], new: tuple[float, ...]) -> bool:
    """A fingerprint's first number is how far rounding may move the others."""
    return any(
        abs(before - after) > max(old[0], new[0]) or math.isfinite(before) != math.isfinite(after)
        for before, after in zip(old[1:], new[1:], strict=False)
    )


def _differing(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, tuple[object, object]]:
    both = {name: (value, new.get(name)) for name, value in old.items()}
    return {name: values for name, values in both.items() if None not in values and values[0] != values[1]}


def _shift(old: Figure | None, new: Figure | None) -> float | None:
    return math.log(new.value) - math.log(old.value) if old and new and old.unit == new.unit else None
