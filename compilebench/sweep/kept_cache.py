"""The compile caches of `--cache keep`: one for each model, which a sound one can replace at any time."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from compilebench.records.case import Case
from compilebench.records.environment import Environment
from compilebench.sweep.cache_home import cache_home
from compilebench.system.files import digest

CURRENT, LOCK = "current", "lock"


def kept_cache(environment: Environment) -> Path:
    """One for each torch installation, emptied when its headers, its libraries or the compiler change.

    Torch keys a kernel by its source and its flags, so it would reuse one that was built from older headers.
    """
    folder = cache_home() / installation(environment)
    cache = folder / f"models-{revision(environment.torch_path)}"
    for outdated in folder.glob("*"):
        if outdated != cache:
            shutil.rmtree(outdated, ignore_errors=True)
    return cache


class ModelCache:
    """One case's hold on its model's cache. A cache is removed only when no case of any sweep holds it."""

    def __init__(self, root: Path, case: Case) -> None:
        # A file's name stands for its path, which a repro command spells in another way.
        self._folder = root / digest(f"{case.suite} {case.name.rpartition('/')[2]}".encode())[:16]
        self._holds = contextlib.ExitStack()
        with self._alone():
            self.kept = self._hold(self._current() or self._make_current(self._new()))
        self.was_empty = all(path.name == LOCK for path in self.kept.iterdir())
        self.replacement: Path | None = None

    def start_replacement(self) -> Path:
        with self._alone():
            self.replacement = self._hold(self._new())
        return self.replacement

    def mend(self) -> None:
        """Later cases get the replacement. If another case has just mended the cache, its files are added."""
        assert self.replacement
        with self._alone():
            if (current := self._current()) and current != self.kept:
                _add_missing(self.replacement, current)
            else:
                self._make_current(self.replacement)

    def extend(self) -> None:
        """Later cases get the replacement's files too."""
        assert self.replacement
        with self._alone():
            _add_missing(self.replacement, self._current() or self.kept)

    def release(self) -> None:
        self._holds.close()
        with contextlib.suppress(OSError), self._alone():
            for cache in set(self._folder.glob("cache-*")) - {self._current()}:
                with contextlib.suppress(OSError), _locked(cache, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    shutil.rmtree(cache, ignore_errors=True)

    def _alone(self) -> contextlib.AbstractContextManager[None]:
        self._folder.mkdir(parents=True, exist_ok=True)
        return _locked(self._folder, fcntl.LOCK_EX)

    def _hold(self, cache: Path) -> Path:
        self._holds.enter_context(_locked(cache, fcntl.LOCK_SH))
        return cache

    def _new(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="cache-", dir=self._folder))

    def _current(self) -> Path | None:
        link = self._folder / CURRENT
        return self._folder / link.readlink() if link.is_symlink() and link.is_dir() else None

    def _make_current(self, cache: Path) -> Path:
        link = self._folder / CURRENT
        shutil.rmtree(link, ignore_errors=True)  # a copy of the folder may have turned the link into one
        link.unlink(missing_ok=True)
        link.symlink_to(cache.name)
        return cache


@contextlib.contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    with (folder / LOCK).open("a+") as file:
        fcntl.flock(file, how)
        yield


def _add_missing(source: Path, target: Path) -> None:
    """As hard links, so that no reader sees half of a file."""
    for file in filter(Path.is_file, source.rglob("*")):
        with contextlib.suppress(OSError):
            (link := target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            link.hardlink_to(file)


def installation(environment: Environment) -> str:
    """With the CPU, since kernels are built for the machine at hand and homes are shared."""
    return digest(f"{environment.torch_path} {environment.compiler} {environment.cpu}".encode())[:12]


def revision(torch_path: str) -> str:
    parts = (Path(torch_path, name) for name in ("include", "lib"))
    stamps = (stamp for part in parts if part.is_dir() for stamp in _stamps(str(part)))
    return digest(repr(sorted((path.removeprefix(torch_path), time) for path, time in stamps)).encode())[:12]


def _stamps(folder: str) -> Iterator[tuple[str, int]]:
    for entry in os.scandir(folder):
        if entry.is_dir():
            yield from _stamps(entry.path)
        elif entry.is_file():
            yield entry.path, entry.stat().st_mtime_ns
