"""A comparison in a terminal, or as plain text when piped."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from rich.console import Console

from compilebench.analysis.changes import (
    OUTPUT_CHANGED,
    TIMING_LOST,
    CaseChange,
    Change,
    FigureChange,
    shared_shifts,
)
from compilebench.analysis.comparison import Comparison
from compilebench.analysis.pairing import name_of
from compilebench.records import torch_source
from compilebench.records.environment import facts
from compilebench.runs.folder import Manifest
from compilebench.runs.rows import Metric, Row
from compilebench.text import one_line, one_line_each
from compilebench.views.code_text import print_code_diffs
from compilebench.views.grid import Styled
from compilebench.views.terminal import say, say_each

SAME_CODE = "its generated code is the same, so this is noise unless a library, a guard or a wrapper changed"
HEADINGS = ("compiled", "eager", "speedup", "compile", "memory")
MARKS = {Change.REGRESSED: "!", Change.IMPROVED: "*"}
STYLES = {Change.REGRESSED: "bold red", Change.IMPROVED: "green", Change.UNCHANGED: "dim"}
NOTABLE_DRIFT = math.log(1.25)


def print_comparison(out: Console, comparison: Comparison, with_code: bool = False) -> None:
    cases = sorted(comparison.cases, key=lambda case: (list(Change).index(case.overall), case.key))
    labels = _labels(cases)
    say(out, "\n".join([*_opening(comparison), ""]))
    rows = [("", "case", "status", *(f"{heading} " for heading in HEADINGS))]
    rows += [(case.overall, labels[case.key], _status(case), *_cells(case)) for case in cases]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines: list[tuple[Styled, str, str]] = []
    for row, style in zip(rows, ["bold", *(STYLES.get(c.overall, "yellow") for c in cases)], strict=True):
        cells = [*map(str.ljust, row[:3], widths), *map(str.rjust, row[3:], widths[3:])]
        lines.append((Styled(cells[0], style), "  ", "  ".join(cells[1:]).rstrip()))
    say_each(out, lines)
    say(
        out,
        "! regressed, * improved, n/c not comparable. Unmarked changes are too small, or within chance.\n",
    )
    for case in cases:
        if remarks := list(_remarks(case)):
            say(out, "\n  ".join([case.key, *remarks]) + "\n")
    if with_code:
        print_code_diffs(out, comparison, labels)
    say(out, "\n".join([*_means(comparison, labels), *_phases(comparison), *_code(cases, labels, with_code)]))
    say(out, "\n".join(_closing(comparison)))


def _opening(comparison: Comparison) -> Iterator[str]:
    old, new = comparison.old, comparison.new
    yield f"old: {old.path}"
    yield f"new: {new.path}"
    if not (old.manifest and new.manifest):
        yield "A CSV records no environment, so it is taken to be the same. Cases are paired by name."
        return
    then, now = _facts(old.manifest), _facts(new.manifest)
    names = [name for name in then | now if then.get(name) != now.get(name)]
    sources = [manifest.environment.torch_source for manifest in (old.manifest, new.manifest)]
    lines = [f"{name}: {_was(then.get(name), now.get(name))}" for name in names]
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


def _facts(manifest: Manifest) -> dict[str, object]:
    """The settings, the user's files, and the environment apart from torch's source."""
    settings = {f"--{name.replace('_', '-')}": value for name, value in manifest.options.settings}
    sources = {f"the content of {name}": content[:8] for name, content in manifest.sources.items()}
    return {**facts(manifest.environment), **settings, **sources}


def _labels(cases: list[CaseChange]) -> dict[str, str]:
    """A model's name, or the whole key where the name is not enough."""
    rows = (case.new or case.old for case in cases)
    names = {case.key: name_of(row) if row else case.key for case, row in zip(cases, rows, strict=True)}
    counts = Counter(names.values())
    labels = one_line_each(name if counts[name] == 1 else key for key, name in names.items())
    return dict(zip(names, labels, strict=True))


def _status(case: CaseChange) -> str:
    if case.left_out:
        return case.left_out
    statuses = dict.fromkeys(row.status for row in (case.old, case.new) if row)
    return " -> ".join(statuses) + MARKS.get(case.status, "")


def _cells(case: CaseChange) -> Iterator[str]:
    for metric in Metric:
        figure = case.figures.get(metric)
        if figure and figure.shift is not None:
            yield _percent(figure.shift) + MARKS.get(figure.change, " ")
        else:
            yield (f"{'n/c' if figure.change is Change.NOT_COMPARABLE else figure.change} " if figure else "")


def _remarks(case: CaseChange) -> Iterator[str]:
    old, new = case.old, case.new
    if case.status is Change.MISSING:
        if not case.left_out:
            yield f"missing: {_status_and_reason(new) if new else 'the new side has no result for it'}"
        return
    assert new
    if case.status is Change.NEW or not old:
        if case.fails:
            yield f"new failure: {_status_and_reason(new)}"
        return
    if old.status != new.status:
        what = "new failure" if case.status is Change.REGRESSED else "status"
        yield f"{what}: {_was(old.status, _status_and_reason(new))}"
    elif case.failure_changed:
        yield f"failed before with: {one_line(old.reason)}"
        yield f"fails now with:     {one_line(new.reason)}"
        ratios = old.error_ratio, new.error_ratio
        if all(ratios):
            yield f"error ratio: {_was(*(f'{ratio:.3g}' for ratio in ratios))}"
    yield from (f"not comparable: {name} {_was(*values)}" for name, values in case.obstacles.items())
    if case.output_changed:
        yield OUTPUT_CHANGED
    if case.timing_lost:
        yield TIMING_LOST
    for metric, figure in case.figures.items():
        if figure.change in MARKS:
            yield f"{metric} {figure.change}: {_describe(figure)}"
    is_faster_or_slower = Metric.SPEEDUP in case.figures and case.figures[Metric.SPEEDUP].change in MARKS
    if is_faster_or_slower and case.code_changed is False and new.kernels is not None:
        yield SAME_CODE
    breaks = old.graph_breaks, new.graph_breaks
    if None not in breaks and breaks[0] != breaks[1]:
        yield f"graph breaks: {_was(*breaks)}"


def _means(comparison: Comparison, labels: dict[str, str]) -> Iterator[str]:
    if comparison.means:
        yield "Geometric means, over the cases that both sides finished:"
    dropped: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for metric, mean in comparison.means.items():
        change = f", {mean.figure.change}" if mean.figure.change in MARKS else ""
        text = f"{_describe(mean.figure)} over {mean.covered}{change}" if mean.covered else "no case compares"
        yield f"  {metric:<17}{text}"
        if mean.dropped and mean.covered:
            dropped[tuple(f"{labels[case.key]} ({_why(case)})" for case in mean.dropped)].append(metric)
    for names, metrics in dropped.items():
        which = "" if len(metrics) == len(comparison.means) else f" of {', '.join(metrics)}"
        yield f"  Dropped out{which}: {', '.join(names)}"


def _phases(comparison: Comparison) -> Iterator[str]:
    timed = (case for case in comparison.cases if Metric.COMPILE in case.figures)
    if kept := sum(any(row and row.cached for row in (case.old, case.new)) for case in timed):
        yield f"  Compile time is not compared in {kept} of the cases, because caches were kept."
    if comparison.phases:
        yield "Compile CPU time of a case by phase, with 95% intervals:"
    for phase, change, old_s, shift, reach, pairs in comparison.phases:
        seconds = _was(*(f"{value:.3g} s" for value in (old_s, old_s * math.exp(shift))))
        interval = f"{_percent(shift)}, from {_percent(shift - reach)} to {_percent(shift + reach)}"
        yield f"  {phase:<17}{seconds} ({interval}) over {pairs}" + f", {change}" * (change in MARKS)


def _code(cases: list[CaseChange], labels: dict[str, str], is_shown: bool) -> Iterator[str]:
    known = [case for case in cases if case.code_changed is not None]
    if changed := [case for case in known if case.code_changed]:
        advice = "" if is_shown else " (`compare --code` shows how)"
        yield f"The generated code changed in {len(changed)} of {len(known)} cases{advice}:"
    elif known:
        yield f"The generated code is the same in {len(known)} of {len(known)} cases."
    elif is_shown:
        yield "No case has its generated code in both runs."
    for case in changed:
        kernels = [row.kernels for row in (case.old, case.new) if row]
        yield f"  {labels[case.key]}" + f" (kernels: {_was(*kernels)})" * (kernels[0] != kernels[1])


def _closing(comparison: Comparison) -> Iterator[str]:
    cases = comparison.cases
    moves = shared_shifts((case.old, case.new) for case in cases)
    if notable := [move for move in moves if abs(move) > NOTABLE_DRIFT]:
        yield (
            f"In {len(notable)} of {len(cases)} cases eager and compiled moved together, by up to "
            f"{_percent(max(notable, key=abs))}. Within --drift, that is put down to the machine."
        )
    counts = Counter(case.overall for case in cases)
    yield ", ".join(f"{counts[change]} {change}" for change in Change if counts[change])
    if comparison.fails:
        yield "Something got worse."
    elif counts[Change.CHANGED]:
        yield "Nothing regressed, but a known failure is not what it was."
    elif comparison.overlaps:
        timed = Metric.SPEEDUP in comparison.means and comparison.means[Metric.SPEEDUP].covered
        yield "Nothing got worse." if timed else "No status got worse, but no timing could be compared."


def _why(case: CaseChange) -> str:
    if case.status is Change.UNCHANGED:
        return f"other {', '.join(case.obstacles)}" if case.obstacles else "not measured alike"
    one_sided = case.status in (Change.NEW, Change.MISSING) and not case.left_out
    return case.status if one_sided else _status(case)


def _status_and_reason(row: Row) -> str:
    return f"{row.status} ({one_line(row.reason)})" if row.reason else row.status


def _was(*values: object) -> str:
    return " -> ".join("none" if value in (None, "") else str(value) for value in values)


def _describe(figure: FigureChange) -> str:
    assert figure.old and figure.new and figure.shift is not None
    return f"{_was(figure.old, figure.new)} ({_percent(figure.shift)})"


def _percent(shift: float) -> str:
    return f"{math.expm1(shift):+.1%}"
