"""The rows of one run, from its folder or from a performance CSV in upstream's format."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from compilebench.catalog.suites import installed, is_file
from compilebench.errors import UserError
from compilebench.records.result import Result, Status
from compilebench.runs import folder
from compilebench.runs.folder import Manifest, Run
from compilebench.runs.rows import FAILED, Conditions, Row, row_of_result
from compilebench.runs.tables import Line, read_table

PERFORMANCE = ("name", "speedup", "abs_latency")


@dataclass(frozen=True)
class RunTable:
    path: Path
    rows: dict[str, Row]  # by key
    manifest: Manifest | None  # a CSV file has none
    results: Mapping[str, Result] = field(default_factory=dict, kw_only=True)  # if the records were read

    @property
    def is_timed(self) -> bool:
        return not (self.manifest and self.manifest.options.settings.accuracy)

    @cached_property
    def named_suites(self) -> set[str]:
        """The suites that the run was asked for, in lower case, even those with no model left."""
        names = set()
        for text in self.manifest.options.selection.suites if self.manifest else ():
            names.add((Path(text).stem if is_file(text) else text).casefold())
            with contextlib.suppress(UserError):  # it may be an alias, if the suite is installed here
                names.add(installed(text).name.casefold())
        return names


@dataclass(frozen=True)
class FolderTable(RunTable):
    manifest: Manifest

    @property
    def started(self) -> datetime:
        return self.manifest.started.astimezone(UTC)

    @property
    def label(self) -> str:
        return f"{self.started:%Y-%m-%d %H:%M}"


def read(path: Path) -> RunTable:
    if path.is_dir():
        return table_of(folder.read(path))
    table = read_table(path, PERFORMANCE)
    table.require_whole_rows()
    return RunTable(path, {name: _performance(name, line) for name, line in table.by("name").items()}, None)


def table_of(run: Run) -> FolderTable:
    rows = (row_of_result(result, run.manifest) for result in run.results)
    return FolderTable(run.path, {row.key: row for row in rows}, run.manifest, results=run.finished)


def _performance(name: str, line: Line) -> Row:
    """Upstream writes 0 for a figure that it did not measure, and our files have `inf` for a latency."""
    speedup, gigabytes = line.number("speedup"), line.number("dynamo_peak_mem")
    untimed = not speedup and line.cells["abs_latency"].lower() == "inf"
    compiled_ms, compile_s = (
        None if untimed else line.number("abs_latency"),
        line.number("compilation_latency"),
    )
    device = line.cells.get("dev", "").lower().partition(":")[0]
    conditions = Conditions({"batch size": line.count("batch_size") or None, "device": device or None}, {})
    if not speedup:
        return Row(name, FAILED, conditions=conditions)
    return Row(
        name,
        Status.PASS.value,
        line.count("graph_breaks"),
        conditions=conditions,
        speedup=speedup,
        compiled_ms=compiled_ms,
        compile_s=compile_s,
        compiled_peak_mb=gigabytes and gigabytes * 1e3,
    )
