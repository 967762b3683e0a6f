"""The folder for all that outlasts a sweep. Code is loaded from it, so only its user may write there."""

import contextlib
import os
import re
import shutil
import stat
import tempfile
import uuid
from pathlib import Path

from compilebench.errors import UserError
from compilebench.system import disk

TOOLCHAINS, MARKERS, COSTS, SOURCES, LINKS = "toolchains", "allowed", "costs", "sources", "links"
# The last is a torch's own cache.
OURS = re.compile(rf"{TOOLCHAINS}|{MARKERS}|{COSTS}|{SOURCES}|{LINKS}|[0-9a-f]{{12}}")
OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH


def cache_home() -> Path:
    """Makes it if need be, and raises if it cannot be used."""
    try:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "compilebench"
    except RuntimeError:
        raise UserError("there is no home folder to keep a cache in. Set XDG_CACHE_HOME.") from None
    try:
        with disk.suspected():
            why = _secure(home)
    except OSError as error:
        why = "it is not a folder" if isinstance(error, FileExistsError) else str(error.strerror)
    if why:
        raise UserError(f"cannot keep a cache in {home}: {why}. Set XDG_CACHE_HOME to a folder of your own.")
    return home


def _secure(home: Path) -> str:
    """Returns why it cannot be made private, if it cannot."""
    home.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
    if home.stat().st_uid != os.geteuid() or home.lstat().st_uid not in (os.geteuid(), 0):
        return "it belongs to another user"
    mode = home.stat().st_mode
    if mode & (stat.S_IRWXG | stat.S_IRWXO):
        exposed = mode & OTHERS_WRITE or any(map(_is_exposed, home.rglob("*")))
        if exposed:  # before it looks private, in case this process is killed
            _empty(home)
        home.chmod(mode & stat.S_IRWXU)
        if exposed:
            _empty(home)
        if home.stat().st_mode & OTHERS_WRITE:
            return "its file system lets other users write to it"
    tempfile.TemporaryFile(dir=home).close()
    return ""


def _is_exposed(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        found = path.lstat()
        return found.st_uid != os.geteuid() or bool(found.st_mode & OTHERS_WRITE and not path.is_symlink())
    return False


def _empty(home: Path) -> None:
    """What another user made may be impossible to delete, but it can be moved out of the way."""
    for path in [path for path in home.iterdir() if OURS.fullmatch(path.name)]:
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(path.rename(home / f"untrusted-{uuid.uuid4().hex}"), ignore_errors=True)
