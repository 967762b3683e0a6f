"""Picks a report's format by the extension of its file, and writes it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from compilebench.errors import UserError
from compilebench.runs import folder
from compilebench.runs.expected import read as read_expected
from compilebench.runs.history import History, read_history
from compilebench.system import files
from compilebench.text import one_line
from compilebench.views.contents import Contents
from compilebench.views.database import database_records
from compilebench.views.junit import junit
from compilebench.views.markdown import markdown
from compilebench.views.page import page

TITLE = "compilebench"


def write_report(paths: Sequence[Path], out: Path, expected: Path | None = None, title: str = "") -> History:
    render = _renderer(out)
    if out.name == folder.MANIFEST and folder.has_run(out.parent):
        raise UserError(f"{out} is part of a run. Choose another --out.")
    file = read_expected(expected) if expected else None
    history = read_history(paths)
    text = render(Contents(history, one_line(title) or TITLE, file))
    try:
        files.write_atomically(out, text)
    except OSError as error:
        cause = error.strerror if out.parent.is_dir() else f"{out.parent} is not a folder"
        raise UserError(f"cannot write {out}: {cause}.") from None
    return history


def _renderer(out: Path) -> Callable[[Contents], str]:
    formats: dict[str, Callable[[Contents], str]] = {
        ".html": page,
        ".md": markdown,
        ".xml": junit,
        ".json": database_records,
    }
    if out.suffix.lower() not in formats:
        raise UserError(f"cannot tell a format from the name {out}. End it in one of {', '.join(formats)}.")
    return formats[out.suffix.lower()]
