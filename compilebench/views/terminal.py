"""What a run looks like in a terminal, or as plain text when piped."""

import functools
import itertools
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.segment import Segments
from rich.text import Text

from compilebench.analysis.advice import Advice
from compilebench.analysis.operators import offloading_nothing
from compilebench.analysis.summary import Summary, compile_conditions
from compilebench.records import failures
from compilebench.records.case import Case
from compilebench.records.environment import Environment
from compilebench.records.result import CompileTime, Result, Skip, Status, Timing
from compilebench.records.stats import Speedup
from compilebench.runs.folder import Run
from compilebench.runs.repro import repro
from compilebench.runs.rows import NOT_FINISHED, Row, outline_of_result
from compilebench.runs.spreadsheets import RESULTS
from compilebench.text import printable
from compilebench.views import matrix
from compilebench.views.advice_text import advice_lines, advice_of, subject
from compilebench.views.grid import Column, Grid, Styled, print_grid, segments
from compilebench.views.triage_findings import Triaged, triaged

PIPED_WIDTH = 1000  # so that nothing is folded or cut
WIDE = 100  # a narrower terminal has no room for the latencies
MOST_ADVISED = 8  # models
MOST_REPEATS = 4  # of one note
OFFLOADS_NOTHING = (
    "it offloaded nothing. Every case ran as torch's eager kernels, so a pass says little about it"
)

ERROR_RATIO = "error\nratio"
SPEEDUP = "speedup\n(95%)"
EAGER, COMPILED = "eager\nms", "compiled\nms"
WALL, CPU = "compile\nwall s", "compile\nCPU s"


def console() -> Console:
    """Users' text is printed as it is, never read as markup."""
    width = None if Console().is_terminal else PIPED_WIDTH
    return Console(markup=False, highlight=False, emoji=False, width=width)


def say(out: Console, *parts: str | Text) -> None:
    """One logical line, which the terminal may wrap but which can still be copied whole."""
    out.print(Text.assemble(*(printable(p) if isinstance(p, str) else p for p in parts)), soft_wrap=True)


def say_each(out: Console, lines: Iterable[Sequence[str | Styled]]) -> None:
    """As `say` for each, but quick for thousands, since only tabs and line breaks need Rich's layout."""
    cleaned = (
        [Styled(printable(part)) if isinstance(part, str) else part for part in line] for line in lines
    )
    for is_plain, some in itertools.groupby(cleaned, lambda line: all(p.text.isprintable() for p in line)):
        if is_plain:
            out.print(
                Segments(segments(out, (part for line in some for part in (*line, ("\n", ""))))), crop=False
            )
        else:
            for line in some:
                say(out, *(Text(*part) for part in line))


def torch_line(environment: Environment) -> str:
    commit = environment.torch_commit[:12]
    return f"torch {environment.torch_version} (commit {commit}) at {environment.torch_path}"


def machine_line(environment: Environment) -> str:
    hardware = environment.accelerator or environment.cpu
    return f"{environment.device}: {hardware}, {environment.cores} cores; allocator: {environment.allocator}"


def styled(status: Status) -> Text:
    return Text(*_styled(status))


@functools.cache
def _styled(status: Status) -> Styled:
    doubtful = status in (Status.INCONCLUSIVE, Status.NOT_COMPILED, Status.FLAKY)
    failing = "yellow" if doubtful else "bold red"
    return Styled(status, failing if status.is_failure else "green" if status is Status.PASS else "dim")


def label(case: Case, run: Run) -> str:
    """The model's name, and its configuration where the run has several."""
    return matrix.label(case, matrix.varied_axes(run), run)


def compile_text(time: CompileTime) -> str:
    return f"{time.wall_s:.1f} s wall, {time.cpu_s:.1f} s CPU ({compile_conditions(time)})"


def overhead_text(speedup: Speedup) -> str:
    return f"{speedup.added_s * 1e6:+.1f} us a call"


def steps_text(timing: Timing) -> str:
    return ", ".join(
        f"p{percent} {timing.compiled_percentile_s(percent) * 1e3:.4g} ms" for percent in (50, 95)
    )


def case_line(result: Result, run: Run) -> Text:
    facts = [result.reason] if result.reason else []
    if result.timing:
        speedup = result.timing.speedup
        facts.append(overhead_text(speedup) if result.is_overhead else f"{speedup.value:.2f}x")
        facts += [steps_text(result.timing)] if result.case.ddp else []
    if result.compile_time and not result.reason:
        facts.append(f"compile {compile_text(result.compile_time)}")
    status = styled(result.status)
    status.pad_right(max(0, 13 - len(status)))
    return Text.assemble(status, " ", printable("  ".join([label(result.case, run), *facts])))


def print_summary(out: Console, run: Run) -> None:
    results, names = run.results, matrix.varied_axes(run)
    labels = [matrix.label(result.case, names, run) for result in results]
    out.print()
    print_grid(out, _table(results, labels, run, out.width))
    out.print()
    found = triaged(run)
    say_each(out, (line for group in failures.grouped(results) for line in _failure_lines(group, run, found)))
    if any(result.status in failures.TRIAGED and result.case.id not in found for result in results):
        say(out, f"To find the causes: {shlex.join(['compilebench', 'triage', str(run.path)])}\n")
    noted = list(_notes(results, labels))
    idle = offloading_nothing(results, run.manifest.environment.debugging_backends)
    noted += [(backend, OFFLOADS_NOTHING) for backend in idle]
    say_each(out, ((Styled("note", "yellow"), f" {name}: {note}") for name, note in noted))
    if noted:
        out.print()
    for part in matrix.side_by_side(run):
        if isinstance(part, Grid):
            print_grid(out, part)
        else:
            out.print(part)
    advice = advice_of(run)
    for each in advice[:MOST_ADVISED]:
        print_advice(out, each, run)
        out.print()
    if len(advice) > MOST_ADVISED:
        say(
            out, f"For the advice on any other: {shlex.join(['compilebench', 'show', str(run.path)])} MODEL\n"
        )
    for line in _totals(results, run):
        say(out, line)


def _notes(results: list[Result], labels: list[str]) -> Iterator[tuple[str, str]]:
    """Each with the case that it is about. One that many cases share is given once, after the others."""
    cases: defaultdict[str, list[str]] = defaultdict(list)
    for name, result in zip(labels, results, strict=True):
        for note in result.notes:
            cases[note].append(name)
    for name, result in zip(labels, results, strict=True):
        yield from ((name, note) for note in result.notes if len(cases[note]) <= MOST_REPEATS)
    for note, names in cases.items():
        if len(names) > MOST_REPEATS:
            yield f"{', '.join(names[:MOST_REPEATS])} and {len(names) - MOST_REPEATS} more", note


def print_advice(out: Console, advice: Advice, run: Run) -> None:
    say(out, Text("Advice", "bold"), f" for {subject(advice, run)}: {advice.headline}.")
    say_each(out, ([line] for line in advice_lines(advice)))


def _failure_lines(group: list[Result], run: Run, found: dict[str, Triaged]) -> Iterator[list[str | Styled]]:
    indent = "  " * (len(group) > 1)
    if indent:
        yield [_styled(group[0].status), f" {len(group)} cases, for the same reason: {group[0].reason}"]
    for result in group:
        yield [indent, result.case.id] if indent else [_styled(result.status), " ", result.case.id]
        if not indent or result.reason != group[0].reason:
            yield [f"{indent}  reason: {result.reason}"]
        yield [f"{indent}  log:    {run.log(result.case)}"]
        yield [f"{indent}  repro:  {repro(result.case, run.manifest)}"]
        if result.case.id in found:
            for name, text in found[result.case.id].facts(result.case.id):
                yield [f"{indent}  {name}: {text}"]
    yield []


def _table(results: list[Result], labels: list[str], run: Run, width: int) -> Grid:
    headings = [ERROR_RATIO, "sensitivity"]
    has_only_operators = {result.is_operator for result in results if result.operators} == {True}
    if not run.manifest.options.settings.accuracy and not has_only_operators:
        headings = [ERROR_RATIO, SPEEDUP, *((EAGER, COMPILED) if width >= WIDE else ()), WALL, CPU]
    columns = [Column("model"), Column("status", folds=False)]
    columns += [Column(heading, folds=False, is_figure=True) for heading in headings]
    rows = []
    for name, result in zip(labels, results, strict=True):
        cells = _figures(result)
        figures = [Styled(cells.get(heading, "")) for heading in headings]
        rows.append([Styled(printable(name)), _styled(result.status), *figures])
    return Grid(columns, rows)


def _figures(result: Result) -> dict[str, str]:
    cells = {}
    if result.error_ratio is not None:
        cells[ERROR_RATIO] = f"{result.error_ratio:.2g}"
    if result.sensitivity is not None:
        cells["sensitivity"] = f"{result.sensitivity:.1e}"
    if result.timing:
        speedup = result.timing.speedup
        ratio = f"{speedup.value:.2f}x ±{speedup.uncertainty:4.1%}"
        cells[SPEEDUP] = overhead_text(speedup) if result.is_overhead else ratio
        cells[EAGER], cells[COMPILED] = f"{speedup.eager_s * 1e3:.4g}", f"{speedup.compiled_s * 1e3:.4g}"
    if time := result.compile_time:
        cells[WALL], cells[CPU] = f"{time.wall_s:.1f}{' ' if time.alone else '*'}", f"{time.cpu_s:.1f}"
    return cells


def _totals(results: list[Result], run: Run) -> list[str]:
    rows = list(map(outline_of_result, results))
    lines = [Summary(rows).tally.replace(NOT_FINISHED, Skip.UNFINISHED)]
    names = matrix.varied_axes(run) or ["backend"]
    by_configuration: defaultdict[str, list[Row]] = defaultdict(list)
    for result, row in zip(results, rows, strict=True):
        by_configuration[matrix.configuration(result.case, names)].append(row)
    for name, members in by_configuration.items():
        if mean := Summary(members).mean("speedup"):
            lines.append(f"Geometric-mean speedup under {name}: {mean.value:.2f}x over {mean.cases} timed")
    if times := [result.compile_time for result in results if result.compile_time]:
        wall, cpu = sum(time.wall_s for time in times), sum(time.cpu_s for time in times)
        key = "" if all(time.alone for time in times) else "; * marks a shared wall time"
        conditions = compile_conditions(*times) + key
        lines.append(f"Compile time in all: {wall:.1f} s wall, {cpu:.1f} s CPU ({conditions})")
        if toolchain := run.manifest.toolchain:
            lines.append(
                f"One-off toolchain set-up, apart: {toolchain.wall_s:.1f} s wall, {toolchain.cpu_s:.1f} s CPU"
            )
    return [*lines, f"Results: {run.path / RESULTS}"]
