"""What outlasts a sweep: the folder of `--cache keep`, and a copy of the prepared toolchain."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from compilebench.environment import Environment
from compilebench.target import digest

MOST_TOOLCHAINS = 3


def kept_cache(environment: Environment) -> Path:
    """One for each torch installation, emptied when its headers, its libraries or the compiler change.

    Torch keys a kernel by its source and its flags, so it would reuse one that was built from older headers.
    """
    installation = _home() / _installation(environment)
    cache = installation / _revision(environment)
    for outdated in installation.glob("*"):
        if outdated != cache:
            shutil.rmtree(outdated, ignore_errors=True)
    return cache


@contextlib.contextmanager
def kept_toolchain(environment: Environment, folder: Path) -> Iterator[None]:
    """The body prepares the toolchain in `folder`, which starts as a copy of an earlier sweep's if it can.

    A copy, so that no sweep loses its header when another clears it away.
    """
    settings = f"{environment.executable} {environment.variables}"
    key = digest(f"{_installation(environment)} {_revision(environment)} {settings}".encode())[:12]
    kept = None
    with contextlib.suppress(OSError, RuntimeError):  # no earlier sweep, or no home
        kept = _home() / "toolchains" / key
        _copy_whole(kept, folder)
        os.utime(kept)
    yield
    if kept:
        with contextlib.suppress(OSError):  # a home that cannot be written to costs only time
            _keep(folder, kept)


def _keep(folder: Path, kept: Path) -> None:
    if not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        _copy_whole(folder, kept)
    for unused in sorted(kept.parent.iterdir(), key=os.path.getmtime)[:-MOST_TOOLCHAINS]:
        with tempfile.TemporaryDirectory(dir=kept.parent) as doomed:  # so that no sweep copies half of it
            unused.rename(Path(doomed, "old"))


def _copy_whole(source: Path, target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as partial:
        shutil.copytree(source, Path(partial, "copy")).rename(target)
    os.utime(target)


def _home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "compilebench"


def _installation(environment: Environment) -> str:
    """With the CPU, since kernels are built for the machine at hand and homes are shared."""
    return digest(f"{environment.torch_path} {environment.compiler} {environment.cpu}".encode())[:12]


def _revision(environment: Environment) -> str:
    parts = (Path(environment.torch_path, name) for name in ("include", "lib"))
    return digest(repr([sorted(_stamps(str(part))) for part in parts if part.is_dir()]).encode())[:12]


def _stamps(folder: str) -> Iterator[tuple[str, int]]:
    for entry in os.scandir(folder):
        if entry.is_dir():
            yield from _stamps(entry.path)
        elif entry.is_file():
            yield entry.path, entry.stat().st_mtime_ns
