"""The CSV files of a run folder."""

import csv
import io
from collections.abc import Iterable

from compilebench.runs.columns import Cells, columns
from compilebench.runs.folder import Run
from compilebench.runs.upstream import filled, upstream_tables
from compilebench.system.files import write_atomically

RESULTS = "results.csv"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def spreadsheets(run: Run) -> dict[str, str]:
    """The text of each, by file name."""
    files = {name: csv_text(list(map(filled, rows)), ".6f") for name, rows in upstream_tables(run).items()}
    return {RESULTS: csv_text([columns(result, run.manifest) for result in run.results], ".6g"), **files}


def export(run: Run) -> None:
    for name, text in spreadsheets(run).items():
        write_atomically(run.path / name, text)


def csv_text(rows: list[Cells], floats: str) -> str:
    return csv_lines([rows[0], *([guarded(value, floats) for value in row.values()] for row in rows)])


def csv_lines(lines: Iterable[Iterable[object]], delimiter: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(lines)
    return text.getvalue()


def guarded(value: object, floats: str) -> object:
    """A value as a cell. An apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, float):
        return format(value, floats)
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell.startswith(FORMULA_STARTS, 1) else cell
