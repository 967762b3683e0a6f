"""`--output`: the one CSV file that a script around PyTorch's benchmarks/dynamo reads."""

import fcntl
import os
from pathlib import Path

from compilebench.errors import UserError
from compilebench.options import Options
from compilebench.runs.folder import Run, write_atomically
from compilebench.views.spreadsheets import csv_text
from compilebench.views.upstream import upstream_tables


def verify(path: Path, options: Options) -> None:
    """Refuses now what would otherwise be refused after the sweep."""
    if any(len(values) > 1 for name, values in options.axes.items() if name not in ("device", "batch_size")):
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
    elif options.selection.models and (b",accuracy," in start) != options.settings.accuracy:
        raise UserError(f"{path} holds the other kind of results, so rows cannot be added to it.")


def write(path: Path, run: Run) -> None:
    """A sweep replaces the file. Named models add their rows, as in a shell loop over --only."""
    options = run.manifest.options
    ending = "_accuracy.csv" if options.settings.accuracy else "_performance.csv"
    rows = [row for name, table in upstream_tables(run).items() if name.endswith(ending) for row in table]
    if not rows:
        return
    header, _, lines = csv_text(rows, ".6f").partition("\n")
    lock = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        earlier = path.read_text(encoding="utf-8") if options.selection.models and path.exists() else header
        write_atomically(path, f"{earlier.rstrip()}\n{lines}")
    finally:
        os.close(lock)
