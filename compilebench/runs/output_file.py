"""`--output`: the one CSV file that a script around PyTorch's benchmarks/dynamo reads."""

import csv
import fcntl
import io
import os
from pathlib import Path

from compilebench.errors import UserError
from compilebench.records.options import Options
from compilebench.runs.folder import Run
from compilebench.runs.spreadsheets import csv_lines, csv_text
from compilebench.runs.upstream import filled, upstream_tables
from compilebench.system.files import write_atomically

NO_BATCH_SIZE = ("", "0")


def verify(path: Path, options: Options) -> None:
    """Refuses now what would otherwise be refused after the sweep."""
    if options.selection.tune or options.varied_axes - {"device", "batch_size"}:
        raise UserError("--output has room for one configuration. The run folder has a file for each.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            file.seek(0)
            start = file.readline(1000)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}.") from None
    if not start:
        path.unlink()
    elif not start.startswith(b"dev,name,batch_size,"):
        raise UserError(f"{path} exists and is not a result file, so it is not overwritten.")
    elif options.selection.names_models and (b",accuracy," in start) != options.settings.accuracy:
        raise UserError(f"{path} holds the other kind of results, so rows cannot be added to it.")


def write(path: Path, run: Run) -> None:
    """A sweep replaces the file. Named models add rows, as in a loop over --only. A rerun updates them."""
    selection, settings = run.manifest.options.selection, run.manifest.options.settings
    adds = selection.names_models
    if adds and len(run.finished) < len(run.manifest.cases):
        return  # the resumed run adds them all
    ending = "_accuracy.csv" if settings.accuracy else "_performance.csv"
    rows = [row for name, table in upstream_tables(run).items() if name.endswith(ending) for row in table]
    if not rows:
        return
    header, *new = _records(csv_text(list(map(filled, rows)), ".6f"))
    lock = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        earlier = _records(path.read_text(encoding="utf-8")) if adds and path.exists() else [header]
        replaced = [old for row in new for old in _superseded(row, earlier)] if selection.only else []
        write_atomically(path, csv_lines([*(old for old in earlier if old not in replaced), *new]))
    finally:
        os.close(lock)


def _records(text: str) -> list[list[str]]:
    return [row for row in csv.reader(io.StringIO(text)) if row]


def _superseded(row: list[str], earlier: list[list[str]]) -> list[list[str]]:
    """The rows of the same device, name and batch size. A case that fails early may have no batch size."""
    named = [old for old in earlier if old[:2] == row[:2]]
    if len(named) == 1 and row[2] in NO_BATCH_SIZE:
        return named
    return [old for old in named if old[2:3] == row[2:3]] or [
        old for old in named if "".join(old[2:3]) in NO_BATCH_SIZE
    ]
