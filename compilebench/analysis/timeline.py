"""The night on which each case changed, by the rule of `changes`.

Two runs are judged exactly as `compare` judges them. With more, a figure's levels before and after a night
are medians of several runs, and a step between them must also stand out from the case's own noise.
"""

import functools
import itertools
import math
import operator
import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal, NamedTuple, get_args

from compilebench.analysis import changes
from compilebench.analysis.changes import Change, Thresholds
from compilebench.analysis.pairing import pair
from compilebench.analysis.summary import compile_conditions
from compilebench.runs.history import History
from compilebench.runs.rows import FIELDS, Metric, Row
from compilebench.runs.run_table import FolderTable

EventKind = Literal["worse", "missing", "better", "other"]
KINDS: dict[Change, EventKind] = {Change.REGRESSED: "worse", Change.IMPROVED: "better"}

LEVEL_NIGHTS = 7  # a level is the median of up to this many
HOLD_NIGHTS = 3  # a step must hold for this many, or up to the newest run
SIGMAS = 4
SIGMA_PER_MOVE = 1.05  # the standard deviation of normal noise, over the median distance between neighbours

# The fields of a row that `case_change` reads, apart from whether it has a speedup.
OUTCOME = operator.attrgetter("status", "reason", "conditions", "fingerprint", "error_ratio", "mismatch")

Series = list[tuple[int, Row]]  # rows of one case, each with its night


class Event(NamedTuple):
    night: int
    case: str
    kind: EventKind
    text: str


class CodeChange(NamedTuple):
    night: int
    old_kernels: int | None
    new_kernels: int | None

    def __str__(self) -> str:
        old, new = self.old_kernels, self.new_kernels
        return "generated code changed" + (
            "" if old == new or None in (old, new) else f", kernels {old} → {new}"
        )


def code_changes(rows: list[Row | None]) -> list[CodeChange]:
    """The nights on which a case's generated code differed from the last that was recorded for it."""
    recorded = [(night, row) for night, row in enumerate(rows) if row and row.code_digest]
    return [
        CodeChange(night, old.kernels, new.kernels)
        for (_, old), (night, new) in itertools.pairwise(recorded)
        if old.code_digest != new.code_digest
    ]


def events(history: History) -> list[Event]:
    """The newest night first, and the worst first within a night."""
    nights = history.nights
    pairs = functools.cache(lambda night: pair(nights[night - 1], nights[night]))
    thresholds = functools.cache(lambda night: Thresholds().given(pairs(night)))
    partners = functools.cache(lambda night: {new.key: old for old, new in pairs(night) if new})
    found: list[Event] = []
    for case, rows in history.by_case.items():
        # As in `compare`, a new id may stand for the same model in the run before, under another backend say.
        first = next(night for night, row in enumerate(rows) if row)
        if first and (partner := partners(first)[case]):
            rows = [*rows[: first - 1], partner, *rows[first:]]
            found.append(Event(first, case, "other", f"new; compared with {partner.key}"))
        passes = [(night, row) for night, row in enumerate(rows) if row and row.passed]
        own = itertools.chain(_statuses(rows, nights), _settings(passes), _figures(passes, thresholds))
        found += [Event(night, case, kind, text) for night, kind, text in own if night >= first]
    return sorted(found, key=lambda event: (-event.night, get_args(EventKind).index(event.kind), event.case))


def _statuses(rows: list[Row | None], nights: list[FolderTable]) -> Iterator[tuple[int, EventKind, str]]:
    """Each result is compared with the last one, across any nights on which the case did not run."""
    last = None
    for night, (before, now) in enumerate(itertools.pairwise(rows), 1):
        last = before if before and before.ran else last
        if not now:
            if before:
                yield night, "missing", f"not in the run; was {before.shown_status}"
        elif not (last and now.ran):
            if not before or before.shown_status != now.shown_status:
                lost = now.unfinished or last
                yield (
                    night,
                    "missing" if lost else "worse" if now.failed else "other",
                    _to(last or before, now),
                )
        elif last is not before or OUTCOME(last) != OUTCOME(now) or (last.speedup and not now.speedup):
            found = changes.case_change(last, now, nights[night].is_timed)
            if last.status != now.status:
                yield night, KINDS.get(found.status, "other"), _to(last, now)
            elif found.failure_changed:
                yield night, "other", f"fails in another way: {now.reason}"
            elif last is not before:
                yield night, "other", f"ran again; {now.status}, as before"
            if found.output_changed:
                yield night, "worse", changes.OUTPUT_CHANGED
            if found.timing_lost:
                yield night, "worse", changes.TIMING_LOST


def _to(before: Row | None, now: Row) -> str:
    reason = f": {now.reason}" if now.reason and not now.unfinished else ""
    return f"{before.shown_status if before else 'new'} → {now.shown_status}{reason}"


def _settings(passes: Series) -> Iterator[tuple[int, EventKind, str]]:
    """What `compare` mentions without judging it. Other hardware is listed once, with the environment."""
    for (_, before), (night, now) in itertools.pairwise(passes):
        for name, (old, new) in changes.obstacles(before, now).items():
            if name != "hardware":
                yield night, "other", f"{name} {old} → {new}"
        if before.graph_breaks != now.graph_breaks and None not in (before.graph_breaks, now.graph_breaks):
            yield night, "other", f"graph breaks {before.graph_breaks} → {now.graph_breaks}"


def _figures(passes: Series, thresholds: Callable[[int], Thresholds]) -> Iterator[tuple[int, EventKind, str]]:
    # A latency may be found both by itself and through the speedup, and is listed once.
    found: dict[tuple[int, Metric], tuple[EventKind, str]] = {}
    for alike in _comparable(passes):
        for metric in (Metric.SPEEDUP, *(metric for metric in Metric if metric is not Metric.SPEEDUP)):
            value = operator.attrgetter(FIELDS[metric])
            measured = [item for item in alike if value(item[1])]
            series = (
                [item for item in measured if not item[1].cached] if metric is Metric.COMPILE else measured
            )
            found |= dict(_steps(metric, series, [value(row) for _, row in series], thresholds))
    return ((night, kind, text) for (night, _), (kind, text) in found.items())


def _comparable(passes: Series) -> list[Series]:
    """The rows, split into series within which figures can be compared."""
    every: list[Series] = []
    for item in passes:
        for series in reversed(every):
            if not changes.obstacles(series[-1][1], item[1]):
                series.append(item)
                break
        else:
            every.append([item])
    return every


def _steps(
    metric: Metric, series: Series, values: list[float], thresholds: Callable[[int], Thresholds]
) -> Iterator[tuple[tuple[int, Metric], tuple[EventKind, str]]]:
    """Finds where a figure moves to a new level and stays there, and lets the rule judge the two levels."""
    least = Thresholds().least(metric)
    spread = math.log(max(values) / min(values)) if values else 0
    if spread <= least:
        return
    logs = list(map(math.log, values))
    moves = [abs(after - before) for before, after in itertools.pairwise(logs)]
    noise = SIGMA_PER_MOVE * statistics.median(moves) if len(moves) >= HOLD_NIGHTS else 0.0
    margin, start = max(least, SIGMAS * noise), 0
    named = (metric, Metric.COMPILED, Metric.EAGER) if metric is Metric.SPEEDUP else (metric,)
    for index in range(1, len(logs)) if spread > margin else ():
        earlier = slice(max(start, index - LEVEL_NIGHTS), index)
        level = statistics.median(logs[earlier])
        # The first night needs only half the margin, or a step that barely clears it would be dated late.
        if abs(logs[index] - level) <= margin / 2:
            continue
        held = slice(index, index + HOLD_NIGHTS)
        after = statistics.median(logs[held])
        if abs(after - level) <= margin or any(abs(log - after) >= abs(log - level) for log in logs[held]):
            continue
        night, runs = series[index][0], min(len(logs[earlier]), len(logs[held]))
        old, new = _level(series[earlier][::-1]), _level(series[held])
        judged = changes.figure_changes(old, new, replace(thresholds(night), runs=runs))
        if judged[metric].change not in KINDS:
            continue
        start = index
        for name in named:
            if (figure := judged.get(name)) and figure.change in KINDS:
                text = f"{name} {figure.old} → {figure.new} ({math.expm1(figure.shift or 0):+.0%})"
                if name is Metric.COMPILE:
                    text += f", {compile_conditions(*filter(None, (old.compiled, new.compiled)))}"
                text += ", not yet confirmed" if len(logs[held]) < HOLD_NIGHTS else ""
                yield (night, name), (KINDS[figure.change], text)


def _level(series: Series) -> Row:
    """The first of the rows, with the median of each figure over all of them."""
    fields = [field for field in (*FIELDS.values(), "speedup_error") if field in Row._fields]
    measured = {field: [value for _, row in series if (value := getattr(row, field))] for field in fields}
    medians = {field: statistics.median(values) for field, values in measured.items() if values}
    return series[0][1]._replace(**medians)
