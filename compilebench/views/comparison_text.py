"""A comparison in a terminal, or as plain text when piped."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from compilebench.analysis.changes import Change, Verdict, moved_together
from compilebench.analysis.comparison import Compared, Comparison
from compilebench.analysis.run_table import Entry, Figure, Metric
from compilebench.records import torch_source
from compilebench.text import one_line
from compilebench.views.terminal import say

HEADINGS = ("compiled", "eager", "speedup", "compile", "memory")
MARKS = {Verdict.REGRESSED: "!", Verdict.IMPROVED: "*"}
STYLES = {Verdict.REGRESSED: "bold red", Verdict.IMPROVED: "green", Verdict.UNCHANGED: "dim"}
NOTABLE_DRIFT = math.log(1.25)


def print_comparison(out: Console, comparison: Comparison) -> None:
    cases = sorted(comparison.cases, key=lambda case: (list(Verdict).index(case.verdict), case.key))
    labels = _labels(cases)
    say(out, "\n".join([*_opening(comparison), ""]))
    rows = [("", "case", "status", *(f"{heading} " for heading in HEADINGS))]
    rows += [(case.verdict, labels[case.key], _status(case), *_cells(case)) for case in cases]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row, style in zip(rows, ["bold", *(STYLES.get(c.verdict, "yellow") for c in cases)], strict=True):
        cells = [*map(str.ljust, row[:3], widths), *map(str.rjust, row[3:], widths[3:])]
        say(out, Text(cells[0], style), "  ", "  ".join(cells[1:]).rstrip())
    say(
        out,
        "! regressed, * improved, n/c not comparable. Unmarked changes are too small, or within chance.\n",
    )
    for case in cases:
        if remarks := list(_remarks(case)):
            say(out, "\n  ".join([case.key, *remarks]) + "\n")
    say(out, "\n".join([*_means(comparison, labels), *_closing(comparison)]))


def _opening(comparison: Comparison) -> Iterator[str]:
    old, new = comparison.old, comparison.new
    yield f"old: {old.path}"
    yield f"new: {new.path}"
    if not (old.manifest and new.manifest):
        yield "A CSV records no environment, so it is taken to be the same. Cases are paired by name."
        return
    names = [name for name in {**old.facts, **new.facts} if old.facts.get(name) != new.facts.get(name)]
    sources = [manifest.environment.torch_source for manifest in (old.manifest, new.manifest)]
    lines = [f"{name}: {_was(old.facts.get(name), new.facts.get(name))}" for name in names]
    if lines := lines + torch_source.changes(*sources):
        yield "The environment differs:"
        yield from (f"  {line}" for line in lines)
    else:
        yield "The environment is the same." if all(sources) else "Nothing that both runs recorded differs."
    if unrecorded := [name for name, source in zip(("old", "new"), sources, strict=True) if not source]:
        which = "Neither run recorded" if unrecorded[1:] else f"The {unrecorded[0]} run did not record"
        yield f"{which} torch's Python source, so an edit to it would not show."
    configurations = Counter(
        ("/".join(case.old.case.configuration), "/".join(case.new.case.configuration))
        for case in comparison.cases
        if case.old and case.new and case.old.case and case.new.case
    )
    for (before, after), count in configurations.items():
        if before != after:
            yield f"Paired by model: {before} with {after} ({count} of {len(comparison.cases)} cases)."


def _labels(cases: list[Compared]) -> dict[str, str]:
    """A model's name, or the whole key where the name is not enough."""
    entries = (case.new or case.old for case in cases)
    names = {case.key: entry.name if entry else case.key for case, entry in zip(cases, entries, strict=True)}
    counts = Counter(names.values())
    return {key: one_line(name if counts[name] == 1 else key) for key, name in names.items()}


def _status(case: Compared) -> str:
    if case.left_out:
        return case.left_out
    statuses = dict.fromkeys(entry.outcome.status for entry in (case.old, case.new) if entry)
    return " -> ".join(statuses) + MARKS.get(case.status, "")


def _cells(case: Compared) -> Iterator[str]:
    for metric in Metric:
        change = case.changes.get(metric)
        if change and change.shift is not None:
            yield _percent(change.shift) + MARKS.get(change.verdict, " ")
        else:
            yield (
                f"{'n/c' if change.verdict is Verdict.NOT_COMPARABLE else change.verdict} " if change else ""
            )


def _remarks(case: Compared) -> Iterator[str]:
    old, new = case.old, case.new
    if case.status is Verdict.MISSING:
        if not case.left_out:
            yield f"missing: {_outcome(new) if new else 'the new side has no result for it'}"
        return
    assert new
    if case.status is Verdict.NEW or not old:
        if case.fails:
            yield f"new failure: {_outcome(new)}"
        return
    if old.outcome.status != new.outcome.status:
        what = "new failure" if case.status is Verdict.REGRESSED else "status"
        yield f"{what}: {_was(old.outcome.status, _outcome(new))}"
    elif case.failure_changed:
        yield f"failed before with: {one_line(old.outcome.reason)}"
        yield f"fails now with:     {one_line(new.outcome.reason)}"
        ratios = [side.failure.error_ratio for side in (old, new) if side.failure is not None]
        if all(ratios):
            yield f"error ratio: {_was(*(f'{ratio:.3g}' for ratio in ratios))}"
    yield from (f"not comparable: {name} {_was(*values)}" for name, values in case.obstacles.items())
    if case.output_changed:
        yield "eager's own output changed, by more than rounding explains"
    if case.timing_lost:
        yield "it passes, but could no longer be timed; `compilebench show` says why"
    for metric, change in case.changes.items():
        if change.verdict in MARKS:
            yield f"{metric} {change.verdict}: {_figures(change)}"
    breaks = old.outcome.graph_breaks, new.outcome.graph_breaks
    if None not in breaks and breaks[0] != breaks[1]:
        yield f"graph breaks: {_was(*breaks)}"


def _means(comparison: Comparison, labels: dict[str, str]) -> Iterator[str]:
    if comparison.means:
        yield "Geometric means, over the cases that both sides finished:"
    dropped: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for metric, mean in comparison.means.items():
        verdict = f", {mean.change.verdict}" if mean.change.verdict in MARKS else ""
        text = f"{_figures(mean.change)} over {mean.covered}{verdict}" if mean.covered else "no case compares"
        yield f"  {metric:<17}{text}"
        if mean.dropped and mean.covered:
            dropped[tuple(f"{labels[case.key]} ({_why(case)})" for case in mean.dropped)].append(metric)
    for names, metrics in dropped.items():
        which = "" if len(metrics) == len(comparison.means) else f" of {', '.join(metrics)}"
        yield f"  Dropped out{which}: {', '.join(names)}"


def _closing(comparison: Comparison) -> Iterator[str]:
    cases = comparison.cases
    moves = [
        moved_together(case.old, case.new) for case in cases if case.old and case.new and not case.obstacles
    ]
    if notable := [move for move in moves if move and abs(move) > NOTABLE_DRIFT]:
        yield (
            f"In {len(notable)} of {len(cases)} cases eager and compiled moved together, by up to "
            f"{_percent(max(notable, key=abs))}. Within --drift, that is put down to the machine."
        )
    counts = Counter(case.verdict for case in cases)
    yield ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
    if comparison.fails:
        yield "Something got worse."
    elif counts[Verdict.CHANGED]:
        yield "Nothing regressed, but a known failure is not what it was."
    elif comparison.overlaps:
        timed = Metric.SPEEDUP in comparison.means and comparison.means[Metric.SPEEDUP].covered
        yield "Nothing got worse." if timed else "No status got worse, but no timing could be compared."


def _why(case: Compared) -> str:
    if case.status is Verdict.UNCHANGED:
        return f"other {', '.join(case.obstacles)}" if case.obstacles else "not measured alike"
    one_sided = case.status in (Verdict.NEW, Verdict.MISSING) and not case.left_out
    return case.status if one_sided else _status(case)


def _outcome(entry: Entry) -> str:
    outcome = entry.outcome
    return f"{outcome.status} ({one_line(outcome.reason)})" if outcome.reason else outcome.status


def _was(*values: object) -> str:
    return " -> ".join("none" if value in (None, "") else str(value) for value in values)


def _figures(change: Change) -> str:
    assert change.old and change.new and change.shift is not None
    return f"{_was(_figure(change.old), _figure(change.new))} ({_percent(change.shift)})"


def _figure(figure: Figure) -> str:
    value = f"{figure.value:.0f}" if 1e3 <= figure.value < 1e9 else f"{figure.value:.4g}"
    return f"{figure.value:.2f}x" if figure.unit == "x" else f"{value} {figure.unit}"


def _percent(shift: float) -> str:
    return f"{math.expm1(shift):+.1%}"
