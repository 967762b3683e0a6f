"""Two sides, case by case and on average."""

import math
import statistics
from dataclasses import dataclass, field

from compilebench.analysis.changes import Change, Limits, Verdict, beyond, judge
from compilebench.analysis.coverage import Coverage
from compilebench.analysis.known_failures import fails_otherwise
from compilebench.analysis.pairing import pair
from compilebench.analysis.run_table import FAILED, Entry, Figure, Metric, Side
from compilebench.analysis.significance import margin
from compilebench.records.result import Status
from compilebench.records.stats import Error

MACHINE_CONDITIONS = ("hardware", "threads")  # which change eager's output by rounding alone


@dataclass(frozen=True)
class Compared:
    key: str
    old: Entry | None
    new: Entry | None
    status: Verdict
    changes: dict[Metric, Change] = field(default_factory=dict)
    obstacles: dict[str, tuple[object, object]] = field(default_factory=dict)  # the conditions that differ
    left_out: str = ""  # why the new side lacks it, if on purpose
    output_changed: bool = False
    timing_lost: bool = False
    failure_changed: bool = False

    @property
    def verdict(self) -> Verdict:
        if self.status is not Verdict.UNCHANGED:
            return self.status
        verdicts = {change.verdict for change in self.changes.values()}
        if Verdict.REGRESSED in verdicts or self.output_changed or self.timing_lost:
            return Verdict.REGRESSED
        if self.failure_changed:
            return Verdict.CHANGED
        if self.obstacles:
            return Verdict.NOT_COMPARABLE
        return Verdict.IMPROVED if Verdict.IMPROVED in verdicts else Verdict.UNCHANGED

    @property
    def fails(self) -> bool:
        if self.new and self.new.outcome.unfinished:
            return True
        if self.status is Verdict.MISSING:
            return _passed(self.old) and not self.left_out
        if self.status is Verdict.NEW:
            return not _passed(self.new)
        return self.verdict is Verdict.REGRESSED or self.output_changed


@dataclass(frozen=True)
class Mean:
    change: Change
    covered: int
    dropped: list[Compared]  # which have the figure on a side, but not on both or not comparably


@dataclass(frozen=True)
class Comparison:
    old: Side
    new: Side
    cases: list[Compared]
    means: dict[Metric, Mean]

    @property
    def overlaps(self) -> bool:
        return any(_ran(case.old) and _ran(case.new) for case in self.cases)

    @property
    def fails(self) -> bool:
        slower = any(mean.change.verdict is Verdict.REGRESSED for mean in self.means.values())
        return slower or any(case.fails for case in self.cases)


def compare(old: Side, new: Side, threshold: float, drift: float) -> Comparison:
    """`threshold` and `drift` are fractions."""
    pairs = pair(old, new)
    limits = Limits(math.log1p(threshold), math.log1p(drift)).given(
        (before, after) for before, after in pairs if before and after and not _obstacles(before, after)
    )
    coverage = Coverage(new.manifest, by_name=not old.manifest)
    timed = not (new.manifest and new.manifest.options.settings.accuracy)
    cases = []
    for before, after in pairs:
        if before and after and _ran(before) and _ran(after):
            cases.append(_both(before, after, limits, timed))
        elif after and _ran(after):
            cases.append(Compared(after.key, before, after, Verdict.NEW))
        elif before and _ran(before):
            why = coverage.left_out(_counterpart(before, old, new), after.outcome if after else None)
            cases.append(Compared(before.key, before, after, Verdict.MISSING, left_out=why))
        elif after and after.outcome.unfinished:
            cases.append(Compared(after.key, before, after, Verdict.MISSING))
    averaged = [case for case in cases if not any(side and side.is_overhead for side in (case.old, case.new))]
    means = {metric: mean for metric in Metric if (mean := _mean(metric, averaged, limits))}
    return Comparison(old, new, cases, means)


def _counterpart(entry: Entry, old: Side, new: Side) -> str:
    """The key that `entry` would have on the new side, which is another if each has one configuration."""
    if not (entry.case and old.manifest and new.manifest and new.manifest.cases):
        return entry.key
    if any(len(values) > 1 for side in (old.manifest, new.manifest) for values in side.options.axes.values()):
        return entry.key
    model = entry.case.model_dump(include={"suite", "name", "variant"})
    return new.manifest.cases[0].model_copy(update=model).id


def _both(old: Entry, new: Entry, limits: Limits, timed: bool) -> Compared:
    obstacles = _obstacles(old, new)
    changes = judge(old, new, None if obstacles else limits)
    same_inputs = old.inputs == new.inputs and set(obstacles) <= set(MACHINE_CONDITIONS)
    untimed = Metric.SPEEDUP in old.figures and Metric.SPEEDUP not in new.figures
    return Compared(
        new.key,
        old,
        new,
        _status(old.outcome.status, new.outcome.status),
        changes,
        obstacles,
        output_changed=same_inputs and _output_changed(old, new),
        timing_lost=timed and untimed and _passed(new),
        failure_changed=_failure_changed(old, new, same_inputs),
    )


def _failure_changed(old: Entry, new: Entry, same_inputs: bool) -> bool:
    if old.failure is None or new.failure is None:
        return False
    return old.failure.status is not new.failure.status or fails_otherwise(
        old.failure, new.failure, same_inputs
    )


def _status(old: str, new: str) -> Verdict:
    if old == new:
        return Verdict.UNCHANGED
    if new == Status.PASS:
        return Verdict.IMPROVED
    # One way of not running is no worse than another, but a wrong result is news.
    worse = old == Status.PASS or (new == Status.FAIL_ACCURACY and old != FAILED)
    return Verdict.REGRESSED if worse else Verdict.UNCHANGED


def _obstacles(old: Entry, new: Entry) -> dict[str, tuple[object, object]]:
    both = {name: (value, new.conditions.get(name)) for name, value in old.conditions.items()}
    return {name: values for name, values in both.items() if None not in values and values[0] != values[1]}


def _output_changed(old: Entry, new: Entry) -> bool:
    if not old.fingerprint or not new.fingerprint:
        return False
    noise = max(old.fingerprint.noise, new.fingerprint.noise)
    return any(
        abs(before - after) > noise or math.isfinite(before) != math.isfinite(after)
        for before, after in zip(old.fingerprint.projections, new.fingerprint.projections, strict=False)
    )


def _mean(metric: Metric, cases: list[Compared], limits: Limits) -> Mean | None:
    covered, dropped = [], []
    for case in cases:
        if case.old and case.new and metric in case.changes and case.changes[metric].shift is not None:
            covered.append((case.old, case.new))
        elif any(entry and metric in entry.figures for entry in (case.old, case.new)):
            dropped.append(case)
    if not covered:
        return Mean(Change(Verdict.NOT_COMPARABLE, None, None), 0, dropped) if dropped else None
    unit = covered[0][0].figures[metric].unit
    old, new = (
        Figure(statistics.geometric_mean(entry.figures[metric].value for entry in side), unit)
        for side in zip(*covered, strict=True)
    )
    verdict = Verdict.UNCHANGED
    if metric is Metric.SPEEDUP and len(covered) > 1:  # every case may lose a little too little to show
        errors = [Error(e.error.size / len(covered), e.error.freedom) for both in covered for e in both]
        verdict = beyond(math.log(old.value / new.value), max(limits.threshold, margin(errors)))
    return Mean(Change(verdict, old, new), len(covered), dropped)


def _ran(entry: Entry | None) -> bool:
    return entry is not None and entry.outcome.status != Status.SKIPPED


def _passed(entry: Entry | None) -> bool:
    return entry is not None and entry.outcome.status == Status.PASS
