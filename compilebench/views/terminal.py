"""What a run looks like in a terminal, or as plain text when piped."""

import shlex
from collections import defaultdict

from rich.console import Console
from rich.table import Table
from rich.text import Text

from compilebench.analysis.summary import Summary, compile_conditions
from compilebench.records import failures
from compilebench.records.case import Case
from compilebench.records.environment import Environment
from compilebench.records.result import CompileTime, Result, Skip, Status, Timing
from compilebench.records.stats import Speedup
from compilebench.runs.folder import Run
from compilebench.runs.repro import repro
from compilebench.runs.rows import NOT_FINISHED, Row, row_of_result
from compilebench.runs.spreadsheets import RESULTS
from compilebench.text import printable
from compilebench.views import matrix

PIPED_WIDTH = 1000  # so that nothing is folded or cut
WIDE = 100  # a narrower terminal has no room for the latencies

ERROR_RATIO = "error\nratio"
SPEEDUP = "speedup\n(95%)"
LATENCIES = "eager\nms", "compiled\nms"
COMPILE_TIMES = "compile\nwall s", "compile\nCPU s"


def console() -> Console:
    """Users' text is printed as it is, never read as markup."""
    width = None if Console().is_terminal else PIPED_WIDTH
    return Console(markup=False, highlight=False, emoji=False, width=width)


def say(out: Console, *parts: str | Text) -> None:
    """One logical line, which the terminal may wrap but which can still be copied whole."""
    out.print(Text.assemble(*(printable(p) if isinstance(p, str) else p for p in parts)), soft_wrap=True)


def torch_line(environment: Environment) -> str:
    commit = environment.torch_commit[:12]
    return f"torch {environment.torch_version} (commit {commit}) at {environment.torch_path}"


def machine_line(environment: Environment) -> str:
    hardware = environment.accelerator or environment.cpu
    return f"{environment.device}: {hardware}, {environment.cores} cores; allocator: {environment.allocator}"


def styled(status: Status) -> Text:
    doubtful = status in (Status.INCONCLUSIVE, Status.NOT_COMPILED, Status.FLAKY)
    failing = "yellow" if doubtful else "bold red"
    return Text(status, failing if status.is_failure else "green" if status is Status.PASS else "dim")


def label(case: Case, run: Run) -> str:
    """The model's name, and its configuration where the run has several."""
    names = matrix.varied_axes(run)
    return f"{case.name} [{matrix.configuration(case, names)}]" if names else case.name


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
    results = run.results
    out.print()
    out.print(_table(results, run, out.width))
    out.print()
    for group in failures.grouped(results):
        _print_failures(out, group, run)
    if any(result.status in failures.TRIAGED for result in results):
        say(out, f"To find the causes: {shlex.join(['compilebench', 'triage', str(run.path)])}\n")
    noted = [(label(result.case, run), note) for result in results for note in result.notes]
    for name, note in noted:
        say(out, Text("note", "yellow"), f" {name}: {note}")
    if noted:
        out.print()
    for part in matrix.side_by_side(run):
        out.print(part)
    for line in _totals(results, run):
        say(out, line)


def _print_failures(out: Console, group: list[Result], run: Run) -> None:
    indent = "  " * (len(group) > 1)
    if indent:
        say(out, styled(group[0].status), f" {len(group)} cases, for the same reason: {group[0].reason}")
    for result in group:
        say(out, *([indent] if indent else [styled(result.status), " "]), result.case.id)
        if not indent or result.reason != group[0].reason:
            say(out, f"{indent}  reason: {result.reason}")
        say(out, f"{indent}  log:    {run.log(result.case)}")
        say(out, f"{indent}  repro:  {repro(result.case, run.manifest)}")
    out.print()


def _table(results: list[Result], run: Run, width: int) -> Table:
    figures = [_figures(result) for result in results]
    headings = [ERROR_RATIO, "sensitivity"]
    if not run.manifest.options.settings.accuracy:
        headings = [ERROR_RATIO, SPEEDUP, *(LATENCIES if width >= WIDE else ()), *COMPILE_TIMES]
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column("model", overflow="fold")
    table.add_column("status", no_wrap=True)
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    for result, cells in zip(results, figures, strict=True):
        name = Text(printable(label(result.case, run)))
        table.add_row(name, styled(result.status), *(cells.get(heading, "") for heading in headings))
    return table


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
        cells.update(
            zip(LATENCIES, (f"{s * 1e3:.4g}" for s in (speedup.eager_s, speedup.compiled_s)), strict=True)
        )
    if time := result.compile_time:
        wall = f"{time.wall_s:.1f}{' ' if time.alone else '*'}"
        cells.update(zip(COMPILE_TIMES, (wall, f"{time.cpu_s:.1f}"), strict=True))
    return cells


def _totals(results: list[Result], run: Run) -> list[str]:
    rows = [row_of_result(result, run.manifest) for result in results]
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
