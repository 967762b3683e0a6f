"""Work that cases of one model would each repeat, passed on through files. OpenMP rules out a fork."""

import contextlib
import fcntl
import shutil
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

T = TypeVar("T")

SPARE_DISK = 8e9  # bytes. A model's files may take some, and compile caches need the rest


class Shared:
    def __init__(self, folder: Path | None = None) -> None:
        """`folder` is private to the sweep and its user. Without one, nothing is shared."""
        self._folder = folder

    def __bool__(self) -> bool:
        return self._folder is not None

    def once(self, name: str, compute: Callable[[], T]) -> T:
        """The first case to ask computes it. What cannot be stored or read back, each computes."""
        if self._folder is None:
            return compute()
        file, partial = self._folder / name, self._folder / f"{name}.partial"
        with (self._folder / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with contextlib.suppress(Exception):
                found: T = torch.load(file, weights_only=False)
                return found
            value = compute()
            try:
                if shutil.disk_usage(self._folder).free > SPARE_DISK:
                    torch.save(value, partial)
                    partial.replace(file)
            except Exception:
                traceback.print_exc(limit=0)
                partial.unlink(missing_ok=True)
            return value
