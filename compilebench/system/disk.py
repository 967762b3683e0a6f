"""Tells when a disk is full, so that neither a model nor the compiler is blamed for it."""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from compilebench.errors import UserError

FULL = (errno.ENOSPC, errno.EDQUOT)
# Bytes under which a disk counts as full. A C++ compiler that runs out of space deletes what it wrote.
FOR_KERNELS = 64_000_000
FOR_TOOLCHAIN = 256_000_000
FOR_RESULTS = 256_000


class DiskFullError(UserError):
    pass


@dataclass(frozen=True)
class Disk:
    folder: Path
    role: str
    remedy: str
    spare: int

    def shortage(self) -> DiskFullError | None:
        """It is quick, and does not see a quota."""
        with contextlib.suppress(OSError):
            usage = shutil.disk_usage(self.folder)
            if usage.total and usage.free < self.spare:  # some network file systems report no size
                return self._error(f"{usage.free // 10**6} MB free, and {self.spare / 1e6:g} are needed")
        return None

    def require_room(self) -> None:
        if error := self.shortage():
            raise error
        try:
            with tempfile.TemporaryFile(dir=self.folder, suffix=".partial") as file:
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, self.spare)
        except OSError as refusal:
            if refusal.errno in FULL:
                raise self._error(os.strerror(refusal.errno)) from None

    def _error(self, evidence: str) -> DiskFullError:
        return DiskFullError(
            f"the disk that holds {self.role}, {self.folder}, is full ({evidence}). {self.remedy}"
        )


def temporary(spare: int = FOR_KERNELS) -> Disk:
    """Python passes over a TMPDIR that is completely full, and would fill another disk in its place."""
    chosen = os.environ.get("TMPDIR", "")
    folder = Path(chosen if chosen and Path(chosen).is_dir() else tempfile.gettempdir())
    return Disk(folder.absolute(), "temporary files", "Free some space, or set TMPDIR.", spare)


def of_cache(folder: Path) -> Disk:
    return Disk(folder, "the kept cache", "Free some space, or set XDG_CACHE_HOME.", FOR_KERNELS)


def of_run(folder: Path) -> Disk:
    return Disk(folder, "the run folder", "Free some space.", FOR_RESULTS)


def require_room(disks: Iterable[Disk]) -> None:
    for disk in disks:
        disk.require_room()


@contextlib.contextmanager
def needed(*disks: Disk) -> Iterator[None]:
    """They must have room before the body begins, and are `suspected` if it fails."""
    require_room(disks)
    with suspected(*disks):
        yield


@contextlib.contextmanager
def suspected(*disks: Disk) -> Iterator[None]:
    """If the body fails while one of them is full, that is the error."""
    try:
        yield
    except DiskFullError:
        raise
    except (UserError, OSError) as error:
        require_room(disks)
        if isinstance(error, OSError) and error.errno in FULL:
            raise DiskFullError(f"a disk is full: {error}. Free some space.") from None
        raise
