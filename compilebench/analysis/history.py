"""Reads many runs quickly: the newest in full, and the others from their results.csv."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from compilebench.analysis.point import NOT_FINISHED, Point, point
from compilebench.errors import UserError
from compilebench.records.environment import Environment
from compilebench.runs import folder
from compilebench.runs.folder import Run
from compilebench.runs.rows import row

TABLE = "results.csv"
UNREADABLE = (OSError, ValueError, KeyError, csv.Error)


@dataclass(frozen=True)
class Night:
    """One run. It need not have been at night."""

    path: Path
    started: datetime
    environment: Environment
    points: dict[str, Point]  # by case id

    @property
    def label(self) -> str:
        return f"{self.started:%Y-%m-%d %H:%M}"

    @cached_property
    def hardware(self) -> tuple[str | None, str, int]:
        return self.environment.accelerator, self.environment.cpu, self.environment.cores


@dataclass(frozen=True)
class History:
    nights: list[Night]  # oldest first
    newest: Run
    warnings: list[str]

    @cached_property
    def by_case(self) -> dict[str, list[Point | None]]:
        """Every case that any run planned, with an item for each night."""
        cases = dict.fromkeys(case for night in reversed(self.nights) for case in night.points)
        return {case: [night.points.get(case) for night in self.nights] for case in cases}

    @property
    def missing(self) -> list[str]:
        """The cases that the previous run planned and the newest did not."""
        now = self.nights[-1].points
        return [case for night in self.nights[-2:-1] for case in night.points if case not in now]


class _Head(BaseModel):
    """The part of run.json that is needed of every run."""

    format: int
    started: datetime
    environment: Environment
    cases: list[Any]


def read_history(paths: Sequence[Path]) -> History:
    distinct = {path.resolve(): path for path in paths}.values()
    *earlier, (started, path, environment, _) = sorted(map(_head, distinct), key=lambda head: head[:2])
    newest = folder.read(path)
    _require_records(newest)
    last = Night(path, started, environment, _from_records(newest))
    nights, warnings = [], []
    for started, path, environment, planned in earlier:
        points, warning = _earlier_points(path, planned)
        nights.append(Night(path, started, environment, points))
        warnings += [warning] if warning else []
    return History([*nights, last], newest, warnings)


def _head(path: Path) -> tuple[datetime, Path, Environment, int]:
    try:
        head = _Head.model_validate_json((path / folder.MANIFEST).read_bytes())
    except (OSError, ValidationError):
        head = None
    # Whatever is unusual, the full reader understands it or says why it cannot.
    known = head if head and head.format <= folder.FORMAT else folder.read(path).manifest
    return known.started.astimezone(UTC), path, known.environment, len(known.cases)


def _earlier_points(path: Path, planned: int) -> tuple[dict[str, Point], str]:
    """With a warning, if results.csv was of no use."""
    table = path / TABLE
    try:
        points = _from_table(table, planned)
    except UNREADABLE as error:
        cause = error.strerror if isinstance(error, OSError) else "it is cut short or has been edited"
        if not (path / "cases").is_dir():
            raise UserError(f"cannot read {table}: {cause}, and there is no cases/ beside it.") from None
        return _from_records(folder.read(path)), f"cannot read {table}: {cause}. Used cases/ instead."
    # A sweep that was killed may have finished cases since it last wrote the table.
    finished = _finished(points)
    if finished < planned and finished < len(list(path.glob("cases/*.json"))):
        return _from_records(folder.read(path)), ""
    return points, ""


def _require_records(run: Run) -> None:
    """A run that was archived without some of cases/ must not read as one that was stopped."""
    try:
        listed = _finished(_from_table(run.path / TABLE, len(run.manifest.cases)))
    except UNREADABLE:
        return
    if listed > len(run.finished) and listed > len(folder.read(run.path).finished):  # it may be running
        raise UserError(
            f"{run.path / 'cases'} lacks results that {TABLE} lists. The newest run needs its whole folder."
        )


def _finished(points: dict[str, Point]) -> int:
    return sum(item.status != NOT_FINISHED for item in points.values())


def _from_table(table: Path, planned: int) -> dict[str, Point]:
    text = table.read_bytes().decode("utf-8-sig")
    columns, *rows = csv.reader(io.StringIO(text, newline=""), strict=True)
    points = (point(dict(zip(columns, cells, strict=True))) for cells in rows if cells)
    by_case = {item.case: item for item in points}
    if len(by_case) != planned or not text.endswith("\n"):
        raise ValueError("rows are missing")
    return by_case


def _from_records(run: Run) -> dict[str, Point]:
    points = (point(row(result, run.manifest)) for result in run.results)
    return {item.case: item for item in points}
