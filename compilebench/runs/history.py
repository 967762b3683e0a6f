"""Reads many runs quickly: the newest in full, and the others from their results.csv."""

import csv
import functools
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from compilebench.errors import UserError
from compilebench.records.case import Case
from compilebench.runs import folder, migration
from compilebench.runs.folder import Manifest, Run
from compilebench.runs.rows import Row, row_of_columns
from compilebench.runs.run_table import FolderTable, table_of
from compilebench.runs.spreadsheets import RESULTS, unguarded

UNREADABLE = (OSError, ValueError, KeyError, csv.Error)


@dataclass(frozen=True)
class History:
    nights: list[FolderTable]  # one for each run, oldest first
    newest: Run
    warnings: list[str]

    @cached_property
    def by_case(self) -> dict[str, list[Row | None]]:
        """Every case that any run planned, with an item for each night."""
        cases = dict.fromkeys(case for night in reversed(self.nights) for case in night.rows)
        return {case: [night.rows.get(case) for night in self.nights] for case in cases}

    @property
    def missing(self) -> list[str]:
        """The cases that the previous run planned and the newest did not."""
        return [
            case for night in self.nights[-2:-1] for case in night.rows if case not in self.nights[-1].rows
        ]


def read_history(paths: Sequence[Path]) -> History:
    distinct = {path.resolve(): path for path in paths}.values()
    unread = (FolderTable(path, {}, folder.read_manifest(path)) for path in distinct)
    *earlier, last = sorted(unread, key=lambda night: (night.started, night.path))
    newest = folder.read(last.path)
    _require_records(newest)
    read = [_read_earlier(night.path, night.manifest, night is earlier[-1]) for night in earlier]
    nights = [*(night for night, _ in read), table_of(newest)]
    return History(nights, newest, [warning for _, warning in read if warning])


def _read_earlier(path: Path, manifest: Manifest, is_previous: bool) -> tuple[FolderTable, str]:
    """The run, and a warning if its results.csv was of no use."""
    table = path / RESULTS
    try:
        rows, is_old = _read_results(table, manifest)
    except UNREADABLE as error:
        cause = error.strerror if isinstance(error, OSError) else "it is cut short or has been edited"
        if not (path / "cases").is_dir():
            raise UserError(f"cannot read {table}: {cause}, and there is no cases/ beside it.") from None
        return table_of(folder.read(path)), f"cannot read {table}: {cause}. Used cases/ instead."
    # The records may know more: a killed sweep leaves its table behind, and an old table lacks columns
    # that `compare` judges by. The second is worth the time only for the run before the newest.
    finished, lacks_columns = _finished(rows), is_old and is_previous
    if finished < len(rows) or lacks_columns:
        stored = len(list(path.glob("cases/*.json")))
        if stored > finished or (stored == finished and lacks_columns):
            return table_of(folder.read(path)), ""
    return FolderTable(path, rows, manifest), ""


def _require_records(run: Run) -> None:
    """A run that was archived without some of cases/ must not read as one that was stopped."""
    try:
        listed = _finished(_read_results(run.path / RESULTS, run.manifest)[0])
    except UNREADABLE:
        return
    if listed > len(run.finished) and listed > len(folder.read(run.path).finished):  # it may be running
        raise UserError(
            f"{run.path / 'cases'} lacks results that {RESULTS} lists. The newest run needs its whole folder."
        )


def _finished(rows: dict[str, Row]) -> int:
    return sum(not row.unfinished for row in rows.values())


def _read_results(table: Path, manifest: Manifest) -> tuple[dict[str, Row], bool]:
    """The rows of a results.csv, and whether an older release wrote it."""
    text = table.read_bytes().decode("utf-8-sig")
    lines = csv.reader(io.StringIO(text, newline=""), strict=True)
    header = next(lines, [])
    cases, is_old, rows = _by_id(manifest.cases), "skip" not in header, {}
    for line in filter(None, lines):
        cells: dict[str, Any] = dict(zip(header, line, strict=True))
        cells["case"], cells["reason"] = unguarded(cells["case"]), unguarded(cells["reason"])
        if is_old:
            cells |= migration.missing_columns(cells)
        if "code_digest" not in cells:
            cells |= migration.WITHOUT_CODE
        row = row_of_columns(cells, cases[cells["case"]], manifest)
        rows[row.key] = row
    if len(rows) != len(cases) or not text.endswith("\n"):
        raise ValueError("rows are missing")
    return rows, is_old


@functools.lru_cache(maxsize=8)
def _by_id(cases: tuple[Case, ...]) -> dict[str, Case]:
    """Cached, because ids are slow to build and most nights have the same cases as the one before."""
    return {case.id: case for case in cases}
