"""Reads and writes expected files: ours, keyed by case, and upstream's, keyed by a model's name."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

from compilebench.analysis import outcomes
from compilebench.analysis.outcomes import BY_CASE, BY_NAME, COUNTED, Outcome
from compilebench.errors import UserError
from compilebench.runs.spreadsheets import spreadsheet_cell
from compilebench.runs.tables import Table, read_table
from compilebench.system.files import write_atomically

UPSTREAM_GAP = "\n" * 3  # between rows, against merge conflicts


@dataclass(frozen=True)
class Expected:
    path: Path
    table: Table
    rows: dict[str, Outcome]

    @property
    def by_name(self) -> bool:
        return self.table.layout == BY_NAME


def read(path: Path) -> Expected:
    table = read_table(path, BY_CASE, BY_NAME)
    if "graph_breaks" not in table.headings and any("break" in column for column in table.headings):
        raise UserError(f"{path}: the column of graph breaks must be called graph_breaks.")
    return Expected(path, table, outcomes.of_table(table))


def blank(path: Path, by_name: bool) -> Expected:
    layout, more = (BY_NAME, ["graph_breaks"]) if by_name else (BY_CASE, ["graph_breaks", "note"])
    return Expected(path, Table(layout, {column: column for column in (*layout, *more)}, []), {})


def write(expected: Expected, rows: dict[str, Outcome]) -> None:
    """Replace the file's rows. Its title, columns and delimiter stay."""
    table = expected.table
    key, status = table.layout
    headings = table.headings | {"graph_breaks": table.headings.get("graph_breaks", "graph_breaks")}
    text = io.StringIO()
    writer = csv.writer(text, delimiter=table.delimiter, lineterminator="\n")
    writer.writerow(headings.values())
    for name, row in sorted(rows.items(), key=lambda item: item[0]):
        cells = {**row.cells, key: name, status: row.status, "graph_breaks": row.graph_breaks}
        needs_filler = row.status not in COUNTED or row.cells.get("graph_breaks") == 0
        if expected.by_name and needs_filler:  # upstream's checker cannot read an empty cell
            cells["graph_breaks"] = row.graph_breaks or 0
        text.write(UPSTREAM_GAP if expected.by_name else "")
        writer.writerow(spreadsheet_cell(cells.get(column), ".6f") for column in headings)
    try:
        write_atomically(expected.path.resolve(), table.title + text.getvalue())
    except OSError as error:
        raise UserError(f"cannot write {expected.path}: {error.strerror}. It is as it was.") from None
