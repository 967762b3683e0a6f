"""Each group's pass rate and geometric means, night by night."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from compilebench.analysis.summary import Mean, Summary, averaged, summaries
from compilebench.runs.history import History
from compilebench.runs.rows import Group, Row


class Trend(NamedTuple):
    """The lists have an item for each night."""

    group: Group
    conditions: str  # of a compile time
    cached: bool  # compiles that kept their caches have a trend of their own
    values: list[float | None]
    plain: list[float | None]  # the mean over only the cases that were measured, where that is not all
    notes: list[str]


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
    is_compile_time = field == "compile_cpu_s"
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
