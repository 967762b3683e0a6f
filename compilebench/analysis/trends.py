"""Each group's pass rate and geometric means, night by night and for the newest run."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from compilebench.analysis.changes import obstacles
from compilebench.analysis.summary import Mean, Summary, averaged, summaries
from compilebench.runs.history import History
from compilebench.runs.rows import Group, Row

COMPILE_TIMES = ("compile_s", "compile_cpu_s")  # fields of `Row`


class Trend(NamedTuple):
    """The lists have an item for each night."""

    group: Group
    conditions: str  # of a compile time
    cached: bool  # compiles that kept their caches have a trend of their own
    values: list[float | None]
    plain: list[float | None]  # the mean over only the cases that were measured, where that is not all
    notes: list[str]


class Headline(NamedTuple):
    """A group's figure for the newest run, which is where its trend ends."""

    value: float
    measured: int
    carried: int  # cases that count with their last value
    conditions: str  # of a compile time
    change: Mean | None  # new over old, for the cases that can be compared with the run before


def pass_rates(history: History) -> list[Trend]:
    nights = [summaries(night.rows.values()) for night in history.nights]
    trends = []
    for group in sorted({group for night in nights for group in night}):
        found = [night.get(group) for night in nights]
        rates = [100 * summary.passed / summary.due if summary and summary.due else None for summary in found]
        notes = [summary.headline if summary else "" for summary in found]
        trends.append(Trend(group, "", False, rates, [None] * len(found), notes))
    return trends


def means(history: History, field: str) -> list[Trend]:
    """A case keeps its last value on a night without one, so that dropping out does not move the mean."""
    is_compile_time = field in COMPILE_TIMES
    series: defaultdict[tuple[Group, bool], list[list[Row]]]
    series = defaultdict(lambda: [[] for _ in history.nights])
    for index, night in enumerate(history.nights):
        for row in averaged(night.rows.values(), field):
            series[row.group, is_compile_time and row.cached][index].append(row)

    def conditions(rows: Iterable[Row]) -> str:
        return Summary(list(rows)).conditions if is_compile_time else ""

    trends = []
    for (group, cached), nights in sorted(series.items()):
        trend = Trend(group, conditions(itertools.chain(*nights)), cached, [], [], [])
        values = [{row.key: getattr(row, field) for row in rows} for rows in nights]
        latest = {case: value for measured in reversed(values) for case, value in measured.items()}
        for rows, measured in zip(nights, values, strict=True):
            latest.update(measured)
            carried = len(latest) - len(measured)
            trend.values.append(Mean.of(latest.values()).value if measured else None)
            trend.plain.append(Mean.of(measured.values()).value if measured and carried else None)
            notes = f"{len(measured)} measured", carried and f"{carried} carried over", conditions(rows)
            trend.notes.append("; ".join(note for note in notes if note))
        trends.append(trend)
    return trends


def headlines(history: History, field: str) -> dict[Group, Headline]:
    """For each group of which the newest run measured anything."""
    is_compile_time = field in COMPILE_TIMES
    before = history.nights[-2].rows if len(history.nights) > 1 else {}
    cases: defaultdict[Group, list[list[Row | None]]] = defaultdict(list)
    for rows in history.by_case.values():
        cases[next(filter(None, reversed(rows))).group].append(rows)
    found = {}
    for group, summary in summaries(averaged(history.nights[-1].rows.values(), field)).items():
        # The odd compile that was repeated cold has its place on the other trend.
        cached = any(row.cached for row in summary.rows) if is_compile_time else None
        now = [row for row in summary.rows if _counts(row, field, cached)]
        latest = (
            next((row for row in rows[::-1] if _counts(row, field, cached)), None) for rows in cases[group]
        )
        mean = Mean.of([getattr(row, field) for row in latest if row])
        ratios = [
            getattr(row, field) / getattr(old, field)
            for row in now
            if (old := before.get(row.key)) and _counts(old, field, cached) and not obstacles(old, row)
            if field != "compile_s" or old.compiled == row.compiled  # sharing the machine lengthens it
        ]
        conditions = Summary(now).conditions if is_compile_time else ""
        change = Mean.of(ratios) if ratios and not cached else None  # as `compare` judges no kept compile
        found[group] = Headline(mean.value, len(now), mean.cases - len(now), conditions, change)
    return found


def _counts(row: Row | None, field: str, cached: bool | None) -> bool:
    return bool(row and getattr(row, field) and not row.is_overhead and cached in (None, row.cached))
