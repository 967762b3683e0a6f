"""Two runs, case by case and on average."""

import math
from dataclasses import dataclass, replace

from compilebench.analysis.changes import (
    CaseChange,
    Change,
    FigureChange,
    Thresholds,
    beyond,
    case_change,
    figure_changes,
)
from compilebench.analysis.compile_time import PhaseChange, phase_changes, shared_change
from compilebench.analysis.pairing import pair
from compilebench.analysis.scope import Scope
from compilebench.analysis.summary import Mean
from compilebench.records.stats import Error, margin
from compilebench.runs.rows import Figure, Metric, Row
from compilebench.runs.run_table import RunTable


@dataclass(frozen=True)
class MeanChange:
    figure: FigureChange
    covered: int
    dropped: list[CaseChange]  # those that have the figure on a side, but not on both or not comparably


@dataclass(frozen=True)
class Comparison:
    old: RunTable
    new: RunTable
    cases: list[CaseChange]
    means: dict[Metric, MeanChange]
    phases: list[PhaseChange]

    @property
    def overlaps(self) -> bool:
        return any(case.status not in (Change.NEW, Change.MISSING) for case in self.cases)

    @property
    def fails(self) -> bool:
        slower = any(mean.figure.change is Change.REGRESSED for mean in self.means.values())
        slower |= any(phase.change is Change.REGRESSED for phase in self.phases)
        return slower or any(case.fails for case in self.cases)


def compare(old: RunTable, new: RunTable, thresholds: Thresholds) -> Comparison:
    pairs = pair(old, new)
    thresholds, scope = thresholds.given(pairs), Scope(new, by_name=not old.manifest)
    cases = []
    for before, after in pairs:
        if before and after and before.ran and after.ran:
            figures = figure_changes(before, after, thresholds.for_code_of([(before, after)]))
            cases.append(replace(case_change(before, after, new.is_timed), figures=figures))
        elif after and after.ran:
            cases.append(CaseChange(after.key, before, after, Change.NEW))
        elif before and before.ran:
            why = scope.left_out(_counterpart(before, old, new), after)
            cases.append(CaseChange(before.key, before, after, Change.MISSING, left_out=why))
        elif after and after.unfinished:
            cases.append(CaseChange(after.key, before, after, Change.MISSING))
    averaged = [case for case in cases if not any(row and row.is_overhead for row in (case.old, case.new))]
    means = {metric: mean for metric in Metric if (mean := _mean(metric, averaged, thresholds))}
    return Comparison(old, new, cases, means, phase_changes(averaged, old, new, thresholds))


def _counterpart(row: Row, old: RunTable, new: RunTable) -> Row:
    """The row as the new run would have named it. That differs if each run has one configuration."""
    if not (row.case and old.manifest and new.manifest and new.manifest.cases):
        return row
    if old.manifest.options.varied_axes or new.manifest.options.varied_axes:
        return row
    if row.key in new.rows:  # cases of one configuration may still differ in dtype, as operators do
        return row
    case = new.manifest.cases[0].model_copy(update=row.case.model_dump(include={"suite", "name", "variant"}))
    return row._replace(key=case.id, case=case)


def _mean(metric: Metric, cases: list[CaseChange], thresholds: Thresholds) -> MeanChange | None:
    covered: list[tuple[Figure, Figure]] = []
    errors, dropped = [], []
    for case in cases:
        rows, found = [row for row in (case.old, case.new) if row], case.figures.get(metric)
        if found and found.old and found.new and found.shift is not None:
            covered.append((found.old, found.new))
            errors += [row.error for row in rows]
        elif any(row.figure(metric) for row in rows):
            dropped.append(case)
    if not covered:
        return MeanChange(FigureChange(Change.NOT_COMPARABLE, None, None), 0, dropped) if dropped else None
    old, new = (
        Figure(Mean.of([figure.value for figure in side]).value, side[0].unit)
        for side in zip(*covered, strict=True)
    )
    change = Change.UNCHANGED
    if metric is Metric.SPEEDUP and len(covered) > 1:  # every case may have lost too little to show alone
        loss = math.log(old.value / new.value)
        timed = ((case.old, case.new) for case in cases if metric in case.figures)
        if abs(loss) > thresholds.for_code_of(timed).least(metric):
            shares = [Error(error.size / len(covered), error.freedom) for error in errors]
            change = beyond(loss, margin(shares))
    elif metric is Metric.COMPILE and len(covered) > 1:
        change = shared_change([(before.value, after.value) for before, after in covered], thresholds)
    return MeanChange(FigureChange(change, old, new), len(covered), dropped)
