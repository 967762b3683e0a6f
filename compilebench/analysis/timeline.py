"""The night on which each case changed: its status, its graph breaks, or the level of a figure."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from compilebench.analysis.history import History, Night
from compilebench.analysis.point import NOT_FINISHED, Point, is_failure
from compilebench.records import torch_source
from compilebench.records.result import Status
from compilebench.views.detail import environment_lines
from compilebench.views.terminal import conditions

Kind = Literal["worse", "missing", "better", "other"]
KINDS: tuple[Kind, ...] = ("worse", "missing", "better", "other")

LEVEL_NIGHTS = 7  # a level is the median of this many
HOLD_NIGHTS = 3  # a step must hold for this many, or up to the newest run
FEW_NIGHTS = 8  # with fewer, the noise is barely known, and a step must be twice the size
LEAST_COMPILE_S = 1.0  # a smaller step is not reported, whatever its ratio
SIGMAS = 4
SIGMA_PER_MOVE = 1.05  # for normal noise, over the median distance between neighbours


class Figure(NamedTuple):
    field: str
    name: str
    unit: str
    least: float  # the smallest step that is reported, as a ratio
    higher_is_better: bool


FIGURES = (
    Figure("speedup", "speedup", "x", 1.05, True),
    Figure("compile_cpu_s", "compile CPU time", " s", 1.3, False),
    Figure("memory_ratio", "memory ratio", "x", 1.05, True),
)


class Change(NamedTuple):
    night: int
    case: str
    kind: Kind
    text: str


def changes(history: History) -> list[Change]:
    """The newest night first, and the worst first within a night."""
    found: list[Change] = []
    for case, points in history.by_case.items():
        found += _verdicts(case, points)
        found += _settings(points)
        for figure in FIGURES:
            found += _levels(figure, points, history.nights)
    return sorted(found, key=lambda change: (-change.night, KINDS.index(change.kind), change.case))


def environment_changes(before: Night, after: Night) -> list[str]:
    """As the lines of a diff, in which `!` marks torch's Python source."""
    then, now = (list(environment_lines(night.environment)) for night in (before, after))
    gone = [f"- {line}" for line in then if line not in now]
    old, new = before.environment.torch_source, after.environment.torch_source
    edits = torch_source.changes(old, new) if old != new else []
    if bool(old) != bool(new):
        edits = ["only one of the two runs recorded torch's Python source, so an edit to it would not show"]
    return [*gone, *(f"+ {line}" for line in now if line not in then), *(f"! {line}" for line in edits)]


def steps(
    logs: Sequence[float], reaches: Sequence[float], least: float
) -> Iterator[tuple[int, float, float]]:
    """Where a series moves to a new level, with the levels before and after.

    A step must exceed `least`, the series' own noise, and the reach of the intervals on both sides.
    """
    moves = [abs(after - before) for before, after in itertools.pairwise(logs)]
    noise = SIGMA_PER_MOVE * statistics.median(moves) if len(moves) >= HOLD_NIGHTS else 0.0
    margin = max(least * (2 if len(logs) < FEW_NIGHTS else 1), SIGMAS * noise)
    start = 0
    for index in range(1, len(logs)):
        level = statistics.median(logs[max(start, index - LEVEL_NIGHTS) : index])
        # Half the margin for the first night, or a step that barely clears it would be dated late.
        if abs(logs[index] - level) <= margin / 2:
            continue
        held = logs[index : index + HOLD_NIGHTS]
        after = statistics.median(held)
        stays = all(abs(value - after) < abs(value - level) for value in held)
        if stays and abs(after - level) > max(margin, reaches[index - 1] + reaches[index]):
            yield index, level, after
            start = index


def _verdicts(case: str, points: list[Point | None]) -> Iterator[Change]:
    """A verdict is held against the last one, across any nights on which the case did not run."""
    verdict = ""
    for night, (before, now) in enumerate(itertools.pairwise(points), 1):
        if before and before.status not in (NOT_FINISHED, Status.SKIPPED):
            verdict = before.status
        if now is None:
            if before:
                yield Change(night, case, "missing", f"not in the run; was {before.status}")
        elif not before or before.status != now.status:
            was = verdict or (before.status if before else "new")
            if now.status == verdict:
                yield Change(night, case, "other", f"ran again; {verdict}, as before")
            else:
                reason = f": {now.reason}" if now.reason and now.status != NOT_FINISHED else ""
                yield Change(night, case, _kind(verdict, now.status), f"{was} → {now.status}{reason}")


def _kind(verdict: str, status: str) -> Kind:
    if status == NOT_FINISHED or (status == Status.SKIPPED and verdict):
        return "missing"
    if is_failure(status):
        return "worse" if verdict in ("", Status.PASS) else "other"
    return "better" if verdict else "other"


def _settings(points: list[Point | None]) -> Iterator[Change]:
    passed = [(night, point) for night, point in enumerate(points) if point and point.status == Status.PASS]
    for (_, before), (night, now) in itertools.pairwise(passed):
        if before.size != now.size:
            yield Change(night, now.case, "other", f"{before.size} → {now.size}")
        old, new = before.graph_breaks, now.graph_breaks
        if old is not None and new is not None and old != new:
            yield Change(night, now.case, "worse" if new > old else "better", f"graph breaks {old} → {new}")


def _levels(figure: Figure, points: list[Point | None], nights: list[Night]) -> Iterator[Change]:
    """Only nights with the same hardware, sizes and, for compile time, cache setting are compared."""
    is_compile_time = figure.field == "compile_cpu_s"
    alike: defaultdict[object, list[tuple[int, Point]]] = defaultdict(list)
    for night, point in enumerate(points):
        if point and getattr(point, figure.field):
            alike[nights[night].hardware, point.size, is_compile_time and point.cached].append((night, point))
    for series in alike.values():
        logs = [math.log(getattr(point, figure.field)) for _, point in series]
        reaches = [point.uncertainty if figure.field == "speedup" else 0.0 for _, point in series]
        for index, before, after in steps(logs, reaches, math.log(figure.least)):
            if is_compile_time and abs(math.exp(after) - math.exp(before)) < LEAST_COMPILE_S:
                continue
            night, point = series[index]
            old, new = (f"{math.exp(level):.2f}{figure.unit}" for level in (before, after))
            text = f"{figure.name} {old} → {new} ({math.expm1(after - before):+.0%})"
            if is_compile_time:
                sides = (side.compiled for _, side in series[index - 1 : index + 1])
                text += f", {conditions(*filter(None, sides))}"
            if len(series) - index < HOLD_NIGHTS:
                text += ", not yet confirmed"
            kind: Kind = "better" if (after > before) == figure.higher_is_better else "worse"
            yield Change(night, point.case, kind, text)
