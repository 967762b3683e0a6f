"""The newest run as Markdown that fits a pull request comment or a job summary."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from compilebench.analysis.advice import Advice
from compilebench.analysis.failures import Failure
from compilebench.analysis.summary import Summary, summaries
from compilebench.analysis.timeline import code_changes, events
from compilebench.analysis.trends import Headline, headlines
from compilebench.records.result import Result
from compilebench.runs.folder import Run
from compilebench.runs.history import History
from compilebench.runs.repro import repro
from compilebench.runs.rows import Row
from compilebench.views.advice_text import subject
from compilebench.views.cases import log_tail, payback, worst_first
from compilebench.views.contents import Contents
from compilebench.views.detail import environment_diff, environment_lines
from compilebench.views.markup import code, fenced, plain
from compilebench.views.operator_table import OperatorTable, blocks_text
from compilebench.views.terminal import compile_text

# Characters for each list. Together they stay under the 65,536 that GitHub allows a comment.
ROOM_FOR_ADVICE = 6_000
ROOM_FOR_GROUPS = 6_000
ROOM_FOR_CHANGES = 10_000
ROOM_FOR_FAILURES = 20_000
ROOM_FOR_CASES = 14_000
ROOM_FOR_OPERATORS = 3_000
LOG_LINES = 12


def markdown(contents: Contents) -> str:
    history, expected = contents.history, contents.expected
    night = history.nights[-1]
    advice = _fitted([_advice(each, history.newest) for each in contents.advice], ROOM_FOR_ADVICE, "\n\n")
    blocks = [
        f"## {plain(contents.title)}: {Summary(list(night.rows.values())).tally}",
        f"Started {night.label} UTC, with torch {code(night.manifest.environment.torch_version)}.",
        f"Against {code(expected.path.name)}: {contents.against_expected}." if expected else "",
        *map(code, contents.offloading_nothing),
        advice if contents.advice_leads else "",
        *_groups(history),
        *_changes(history),
        *_failures([_failure(failure, contents) for failure in contents.failures]),
        "" if contents.advice_leads else _folded("Advice", advice),
        _folded("Cases", _cases(worst_first(history))),
        _folded("Operators", _operators(contents.operators)) if contents.operators.rows else "",
        _folded("Environment", fenced("\n".join(environment_lines(night.manifest.environment)))),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _advice(advice: Advice, run: Run) -> str:
    blocks = [
        f"Advice for {code(subject(advice, run))}: **{advice.headline}.**",
        advice.code and fenced(advice.code, "python"),
        "\n".join(f"- {code(line)}" for line in advice.details),
    ]
    return "\n\n".join(filter(None, blocks))


def _groups(history: History) -> Iterator[str]:
    speedup, wall, cpu, memory = (
        headlines(history, field) for field in ("speedup", "compile_s", "compile_cpu_s", "memory_ratio")
    )
    rows = [
        {
            "suite": code(group.suite),
            "backend": code(group.backend),
            "configuration": code(group.configuration),
            "passed": f"{summary.passed} of {summary.due} ({summary.pass_rate})" if summary.due else "",
            "speedup": _headline(speedup.get(group), "x"),
            "compile, wall": _headline(wall.get(group), " s"),
            "compile, CPU": _headline(cpu.get(group), " s"),
            "compiled": cpu[group].conditions if group in cpu else summary.conditions,
            "memory, eager / compiled": _headline(memory.get(group), "x"),
        }
        for group, summary in summaries(history.nights[-1].rows.values()).items()
    ]
    yield _table(rows, ROOM_FOR_GROUPS)
    if any(row["speedup"] or row["compiled"] for row in rows):
        yield "Figures are geometric means, with the number of cases in brackets." + (
            " A case that was not measured is carried over with its last value. A percentage is the change"
            " since the run before, over the cases that both runs measured alike."
        ) * (len(history.nights) > 1)


def _changes(history: History) -> Iterator[str]:
    if len(history.nights) < 2:
        return
    before, now = history.nights[-2:]
    yield f"### Changes since {before.label} UTC"
    if lines := environment_diff(before.manifest.environment, now.manifest.environment):
        yield fenced("\n".join(lines), "diff")
    rows = [
        {"change": event.kind, "case": code(event.case), "what": code(event.text)}
        for event in events(history)
        if event.night == len(history.nights) - 1
    ]
    rows += [
        {"change": "code", "case": code(case), "what": str(change)}
        for case, series in history.by_case.items()
        for change in code_changes(series)[-1:]
        if change.night == len(history.nights) - 1
    ]
    yield _table(rows, ROOM_FOR_CHANGES) if rows else "No case changed."


def _failures(failed: list[str]) -> Iterator[str]:
    if failed:
        yield "### Failures"
        yield _fitted(failed, ROOM_FOR_FAILURES, "\n\n")


def _failure(failure: Failure, contents: Contents) -> str:
    run = contents.history.newest
    result = run.finished[failure.row.key]
    standing = ("Known: " if failure.is_known else "New: ") if failure.finding else ""
    blocks = [
        f"{standing}**{result.status}** {code(result.case.id)}",
        code(result.reason),
        " ".join(map(plain, (contents.since(failure), contents.standing(failure)))).strip(),
        fenced(repro(result.case, run.manifest), "sh"),
    ]
    if found := contents.triaged.get(result.case.id):
        lines = (f"- {name}: {code(text)}" for name, text in found.conclusions.items())
        blocks += [f"Triage wrote {code(str(found.file))}:", "\n".join(lines)]
    if tail := log_tail(result, run, LOG_LINES):
        blocks.append(_folded("End of the log", fenced(tail)))
    return "\n\n".join(filter(None, blocks))


def _cases(cases: list[tuple[Row, Result]]) -> str:
    lines = []
    for row, result in cases:
        speedup = result.timing and result.timing.speedup
        lines.append(
            {
                "case": code(row.key),
                "status": row.shown_status,
                "speedup (95%)": f"{speedup.value:.2f}x ({speedup.low:.2f} to {speedup.high:.2f})"
                if speedup
                else "",
                "compile": compile_text(result.compile_time) if result.compile_time else "",
                "calls to pay back": payback(result)[1],
                "graph breaks": str(result.capture.graph_breaks) if result.capture else "",
            }
        )
    return _table(lines, ROOM_FOR_CASES)


def _operators(table: OperatorTable) -> str:
    rows = [
        {"operator": code(row.name), "cases": str(row.cases), "passed": str(row.passed)}
        | {"failed": str(row.failed), "blocks": code(blocks_text(row)) if row.is_at_fault else ""}
        for row in table.rows
    ]
    return f"{table.coverage}\n\n{_table(rows, ROOM_FOR_OPERATORS)}"


def _headline(figure: Headline | None, unit: str) -> str:
    if not figure:
        return ""
    carried = f" + {figure.carried} carried over" if figure.carried else ""
    change = f", {figure.change.value - 1:+z.1%}" if figure.change else ""
    return f"{figure.value:.2f}{unit} ({figure.measured}{carried}){change}"


def _table(rows: list[dict[str, str]], room: int) -> str:
    """Without the columns that are empty throughout."""
    columns = [column for first in rows[:1] for column in first if any(row[column] for row in rows)]
    body = _fitted([_table_row(row[column] for column in columns) for row in rows], room, "\n")
    return "\n".join([_table_row(columns), "|" + "---|" * len(columns), body])


def _table_row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _fitted(items: Sequence[str], room: int, separator: str) -> str:
    shown = sum(size <= room for size in itertools.accumulate(len(item + separator) for item in items))
    more = f"\n\n{len(items) - shown} more did not fit. The HTML report has them all."
    return separator.join(items[:shown]) + (more if shown < len(items) else "")


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"
