"""Reads and writes expected files: ours, keyed by case, and upstream's, keyed by a model's name."""

import re
from dataclasses import dataclass
from pathlib import Path

from compilebench.errors import UserError, unknown
from compilebench.records.case import is_id
from compilebench.records.options import Options
from compilebench.records.result import Skip, Status
from compilebench.runs import folder, migration
from compilebench.runs.folder import Run
from compilebench.runs.rows import Row
from compilebench.runs.run_table import RunTable
from compilebench.runs.spreadsheets import csv_lines, guarded
from compilebench.runs.tables import Line, Table, read_table, word
from compilebench.runs.upstream import accuracy_row, filled
from compilebench.system.files import write_atomically

BY_CASE = ("case", "status")
BY_NAME = ("name", "accuracy")  # upstream's
STATUSES = {word(status): status.value for status in Status}
SKIPS = {word(skip): skip for skip in Skip}
UNCHECKED_PASS = "pass_due_to_skip"
# Upstream keeps adding ways to fail, so its statuses are recognised by a pattern.
UPSTREAM_STATUS = re.compile(rf"{UNCHECKED_PASS}|(\w*_)?(fail|failed|error|oom|differ|not)(_\w*)?")
# These got as far as a count of graph breaks. For any other status, a 0 in upstream's format is a filler.
COUNTED = (Status.PASS, UNCHECKED_PASS, Status.FAIL_ACCURACY, Status.NOT_COMPILED, Status.INCONCLUSIVE)
UPSTREAM_GAP = "\n" * 3  # upstream leaves this between rows, to avoid merge conflicts


@dataclass(frozen=True)
class Expected:
    path: Path
    table: Table
    rows: dict[str, Row]

    @property
    def by_name(self) -> bool:
        return self.table.layout == BY_NAME


def read(path: Path) -> Expected:
    table = read_table(path, BY_CASE, BY_NAME)
    if "graph_breaks" not in table.headings and any("break" in column for column in table.headings):
        raise UserError(f"{path}: the column of graph breaks must be called graph_breaks.")
    return Expected(path, table, _rows_of_table(table))


def read_before_sweep(path: Path, options: Options) -> Expected:
    """Refuses now what would otherwise be refused hours later."""
    expected = read(path)
    if expected.by_name and options.varied_axes:
        raise UserError(f"{path} is in upstream's format, which has room for one configuration, not several.")
    return expected


def read_or_start(path: Path, results: Run | Table) -> Expected:
    """If there is no file yet, an empty one in the format that suits the results."""
    if path.exists() and path.stat().st_size:
        return read(path)
    by_name = isinstance(results, Table) and results.layout == BY_NAME
    layout, more = (BY_NAME, ["graph_breaks"]) if by_name else (BY_CASE, ["graph_breaks", "note"])
    return Expected(path, Table(layout, {column: column for column in (*layout, *more)}, []), {})


def write(expected: Expected, rows: dict[str, Row]) -> None:
    """Replaces the file's rows. Its title, columns and delimiter stay."""
    table = expected.table
    key, status = table.layout
    headings = table.headings | {"graph_breaks": table.headings.get("graph_breaks", "graph_breaks")}
    lines = [csv_lines([headings.values()], table.delimiter)]
    for name, row in sorted(rows.items(), key=lambda item: item[0]):
        cells = {**row.cells, key: name, status: row.status, "graph_breaks": row.graph_breaks}
        needs_filler = row.status not in COUNTED or row.cells.get("graph_breaks") == 0
        if expected.by_name and needs_filler:  # upstream's checker cannot read an empty cell
            cells["graph_breaks"] = row.graph_breaks or 0
        lines.append(csv_lines([[guarded(cells.get(column), ".6f") for column in headings]], table.delimiter))
    text = table.title + (UPSTREAM_GAP if expected.by_name else "").join(lines)
    try:
        write_atomically(expected.path.resolve(), text)
    except OSError as error:
        raise UserError(f"cannot write {expected.path}: {error.strerror}. It is as it was.") from None


def read_results(path: Path) -> Run | Table:
    """A run folder, a results.csv or an accuracy CSV."""
    if path.is_dir():
        return folder.read(path)
    table = read_table(path, BY_CASE, BY_NAME)
    table.require_whole_rows()
    return table


def keyed_like(expected: Expected, results: Run | Table) -> RunTable:
    """The statuses and graph breaks of the results, under the keys that the expected file uses."""
    if isinstance(results, Run):
        return RunTable(results.path, _rows_of_run(results, expected.by_name), results.manifest)
    if results.layout != expected.table.layout:
        raise UserError(
            f"{expected.path} is keyed by {expected.table.layout[0]}, the results by {results.layout[0]}. "
            "Give the run folder, or two files of one kind."
        )
    return RunTable(expected.path, _rows_of_table(results), None)


def _rows_of_run(run: Run, by_name: bool) -> dict[str, Row]:
    rows = {}
    for result in run.results:
        cells = accuracy_row(result)
        key = cells["name"] if by_name else result.case.id
        if key in rows:
            raise UserError(
                f"{run.path} has several cases of {key}, and a file in upstream's format has room for one. "
                "Use an expected file that is keyed by case: --update creates one."
            )
        row = Row(key, result.status.value, cells["graph_breaks"], result.reason, result.skip)
        rows[key] = row._replace(offloaded=result.offloaded, cells=filled(cells))
    return rows


def _rows_of_table(table: Table) -> dict[str, Row]:
    rows = {}
    for key, line in table.by(table.layout[0]).items():
        if table.layout == BY_CASE and not is_id(key):
            raise line.error(
                f"{key!r} is not a case id, which is like SUITE/MODEL/inductor/inference/float32/cpu."
            )
        status, breaks = _status(line, table.layout[1]), line.count("graph_breaks")
        if table.layout == BY_NAME and status not in COUNTED:
            breaks = breaks or None
        skip = _skip(line) if status == Status.SKIPPED else None
        if ((offloaded := line.number("offloaded")) or 0) > 1:
            raise line.error(f"offloaded is {offloaded:g}, but it is a share from 0 to 1.")
        reason = line.cells.get("reason", "")
        rows[key] = Row(key, status, breaks, reason, skip, offloaded=offloaded, cells=line.cells)
    return rows


def _status(line: Line, column: str) -> str:
    text = line.text(column)
    if word(text) in STATUSES:
        return STATUSES[word(text)]
    if column in BY_NAME and UPSTREAM_STATUS.fullmatch(word(text)):
        return word(text).replace("_oom", "_OOM")
    raise line.error(str(unknown("status", text, STATUSES.values())))


def _skip(line: Line) -> Skip:
    """An accuracy CSV gives no reason, but it lists a skipped case only if the case is unfinished."""
    reason = line.cells.get("reason")
    return SKIPS.get(word(line.cells.get("skip", ""))) or (
        migration.skip_of(reason) if reason else Skip.UNFINISHED
    )
