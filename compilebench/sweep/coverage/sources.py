"""The versions of the files that cases use, and a private copy of each Python file, to compare edits with.

A run folder holds only the versions, so that publishing it gives nobody's source away.
"""

import contextlib
import os
import time
import zlib
from collections.abc import Iterable
from pathlib import Path

from compilebench.errors import UserError
from compilebench.sweep.cache_home import SOURCES, cache_home
from compilebench.system.files import digest

IN_TORCH = "torch/"
ABSENT, UNKNOWN = "absent", "unknown"
KEPT_FOR_S = 60 * 24 * 3600  # after the last run that used it


class Sources:
    def __init__(self, torch_path: str) -> None:
        self.torch_path = torch_path
        self._began_ns = time.time_ns()
        self._seen: dict[str, tuple[tuple[int, ...], str]] = {}
        self._copies: Path | None = None
        with contextlib.suppress(UserError):  # any change to a file then affects all that loaded it
            self._copies = cache_home() / SOURCES

    def name(self, path: str) -> str:
        """Torch's files are named from its package on, since a later run may have it elsewhere."""
        within = path.removeprefix(f"{self.torch_path}/")
        return path if within == path else IN_TORCH + within

    def path(self, name: str) -> str:
        return f"{self.torch_path}/{name.removeprefix(IN_TORCH)}" if name.startswith(IN_TORCH) else name

    def version(self, name: str) -> str:
        """A Python file's digest, or another's size and time. `UNKNOWN` if it changed during the sweep."""
        try:
            status = os.stat(path := self.path(name))  # noqa: PTH116
            stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if not os.path.isfile(path):  # noqa: PTH113
                return ABSENT
            if self._seen.get(name, [()])[0] != stamp:
                is_new = status.st_ctime_ns >= self._began_ns
                found = _version(self.read(name)) if name.endswith(".py") else f"{stamp[0]}-{stamp[1]}"
                self._seen[name] = stamp, UNKNOWN if is_new else found
        except (OSError, ValueError):
            return ABSENT
        return self._seen[name][1]

    def read(self, name: str) -> bytes:
        with open(self.path(name), "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()

    def copy(self, version: str) -> bytes | None:
        """The Python file that had this version, if it was kept on this machine."""
        with contextlib.suppress(OSError, zlib.error):
            if self._copies and version.isalnum():
                source = zlib.decompress((self._copies / version).read_bytes())
                return source if _version(source) == version else None
        return None

    def keep(self, names: Iterable[str]) -> None:
        if not self._copies:
            return
        with contextlib.suppress(OSError):
            self._copies.mkdir(exist_ok=True)
            unused = {entry.name: entry for entry in os.scandir(self._copies)}
            versions = {self.version(name): name for name in names if name.endswith(".py")}
            for version, name in versions.items():
                if entry := unused.pop(version, None):
                    os.utime(entry)
                elif version not in (ABSENT, UNKNOWN):
                    partial = self._copies / f"{version}.{os.getpid()}"
                    partial.write_bytes(zlib.compress(self.read(name), level=1))
                    partial.replace(self._copies / version)
            for entry in unused.values():
                if entry.stat().st_mtime < time.time() - KEPT_FOR_S:
                    Path(entry).unlink()


def _version(source: bytes) -> str:
    return digest(source)[:20]
