"""The CSV files of a run folder."""

import csv
import io

from compilebench.runs.folder import Run
from compilebench.runs.rows import Row, row
from compilebench.runs.upstream import filled, upstream_tables
from compilebench.system.files import write_atomically

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def spreadsheets(run: Run) -> dict[str, str]:
    """The text of each, by file name."""
    files = {name: csv_text(list(map(filled, rows)), ".6f") for name, rows in upstream_tables(run).items()}
    return {"results.csv": csv_text([row(result, run.manifest) for result in run.results], ".6g"), **files}


def export(run: Run) -> None:
    for name, text in spreadsheets(run).items():
        write_atomically(run.path / name, text)


def csv_text(rows: list[Row], floats: str) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(rows[0])
    writer.writerows([spreadsheet_cell(value, floats) for value in row.values()] for row in rows)
    return text.getvalue()


def spreadsheet_cell(value: object, floats: str) -> object:
    if isinstance(value, float):
        return format(value, floats)
    # A spreadsheet would run it as a formula. The apostrophe makes it text.
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value
