"""The configurations of a run, side by side."""

from collections.abc import Iterator

from compilebench.analysis.advice import CHOICES
from compilebench.analysis.ranking import fastest
from compilebench.records.case import Case
from compilebench.records.result import Result, Status
from compilebench.records.script import Command
from compilebench.runs.folder import Run
from compilebench.text import printable
from compilebench.views.grid import Column, Grid, Styled

COLUMNS_AT_ONCE = 6
MOST_AXES_NAMED = 3  # where more are varied, those that have their default values are left out


def varied_axes(run: Run) -> list[str]:
    options, cases = run.manifest.options, run.manifest.cases
    names = [name for name in options.axes if name in options.varied_axes]
    if options.selection.tune:
        tuned = (name for name in CHOICES if name not in names)
        names += [name for name in tuned if any(getattr(c, name) != getattr(cases[0], name) for c in cases)]
    return names


def model_name(case: Case, run: Run) -> str:
    """A script goes by its program alone, unless the run has it with other arguments too."""
    if not case.is_script:
        return case.name
    programs = [Command.parse(text).program for text in run.manifest.options.selection.scripts]
    program = Command.parse(case.name).program
    return program if programs.count(program) == 1 else case.name


def label(case: Case, names: list[str], run: Run) -> str:
    return model_name(case, run) + (f" [{configuration(case, names)}]" if names else "")


def configuration(case: Case, names: list[str]) -> str:
    if len(names) > MOST_AXES_NAMED:
        names = [name for name in names if getattr(case, name) != Case.model_fields[name].default]
        return printable(", ".join(map(case.label, names))) or "default"
    return printable(", ".join(map(case.label, names)))


def side_by_side(run: Run) -> Iterator[Grid | str]:
    """A row for each model and mode, since a training step never competes with inference."""
    names = [name for name in varied_axes(run) if name != "mode"]
    if not names:
        return
    several_modes = "mode" in varied_axes(run)
    rows: dict[tuple[str, str], dict[str, Result]] = {}
    for result in run.results:
        model = model_name(result.case, run) + f" {result.case.mode}" * several_modes
        rows.setdefault((result.case.suite, model), {})[configuration(result.case, names)] = result
    rows = {
        key: row for key, row in rows.items() if any(r.status is not Status.SKIPPED for r in row.values())
    }
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    is_timed = any(result.timing for result in run.finished.values())
    for start in range(0, len(columns), COLUMNS_AT_ONCE):
        shown = columns[start : start + COLUMNS_AT_ONCE]
        with_fastest = is_timed and shown[-1] == columns[-1]
        headings = ("model", *shown, *["fastest that passed"] * with_fastest)
        lines = []
        for (_, model), row in rows.items():
            cells = [_cell(row.get(column)) for column in shown]
            if with_fastest:
                best = fastest([row])
                cells.append("cannot be told apart: " * (len(best) > 1) + "; ".join(best))
            lines.append([Styled(text) for text in (printable(model), *cells)])
        yield Grid([Column(heading) for heading in headings], lines)
        yield ""
    if is_timed and len(rows) > 1 and not several_modes:
        best = fastest([row for row in rows.values() if not any(r.is_overhead for r in row.values())])
        if len(best) > 1:
            yield f"Of those that passed on every model, these cannot be told apart: {'; '.join(best)}\n"
        elif best:
            yield f"Fastest that passed on every model: {best[0]}\n"


def _cell(result: Result | None) -> str:
    if result is None or not result.timing:
        return "" if result is None else result.status
    return f"{result.timing.speedup.compiled_s * 1e3:.4g} ms ({result.timing.speedup.value:.2f}x)"
