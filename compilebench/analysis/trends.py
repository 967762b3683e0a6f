"""Each group's pass rate and geometric means, night by night."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from compilebench.analysis.history import History
from compilebench.analysis.point import Group, Point
from compilebench.analysis.summary import Summary, summaries


class Line(NamedTuple):
    """The lists have an item for each night."""

    group: Group
    conditions: str  # of a compile time
    cached: bool  # such compiles have a line of their own
    values: list[float | None]
    plain: list[float | None]  # over only the cases that were measured, where that is not all
    notes: list[str]


def pass_rates(history: History) -> list[Line]:
    nights = [summaries(night.points.values()) for night in history.nights]
    lines = []
    for group in sorted({group for night in nights for group in night}):
        found = [night.get(group) for night in nights]
        rates = [100 * summary.passed / summary.due if summary and summary.due else None for summary in found]
        notes = [summary.verdict if summary else "" for summary in found]
        lines.append(Line(group, "", False, rates, [None] * len(found), notes))
    return lines


def means(history: History, figure: str) -> list[Line]:
    """A case keeps its last value on a night without one, so that dropping out does not move the mean."""
    is_compile_time = figure.startswith("compile")
    series: defaultdict[tuple[Group, bool], list[list[Point]]]
    series = defaultdict(lambda: [[] for _ in history.nights])
    for index, night in enumerate(history.nights):
        for point in night.points.values():
            if point.averaged(figure):
                series[point.group, is_compile_time and point.cached][index].append(point)

    def conditions(points: Iterable[Point]) -> str:
        return Summary(list(points)).conditions if is_compile_time else ""

    lines = []
    for (group, cached), nights in sorted(series.items()):
        line = Line(group, conditions(itertools.chain(*nights)), cached, [], [], [])
        logs = [{point.case: math.log(getattr(point, figure)) for point in points} for points in nights]
        latest = {case: value for measured in reversed(logs) for case, value in measured.items()}
        for points, measured in zip(nights, logs, strict=True):
            latest.update(measured)
            carried = len(latest) - len(measured)
            line.values.append(_mean(latest) if measured else None)
            line.plain.append(_mean(measured) if measured and carried else None)
            notes = f"{len(measured)} measured", carried and f"{carried} carried over", conditions(points)
            line.notes.append("; ".join(note for note in notes if note))
        lines.append(line)
    return lines


def _mean(logs: dict[str, float]) -> float:
    return math.exp(statistics.fmean(logs.values()))
