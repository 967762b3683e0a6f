"""Work that cases of one model would each repeat, passed on through files. OpenMP rules out a fork."""

import contextlib
import fcntl
import functools
import math
import os
import shutil
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

from compilebench.records.result import Operators, Work
from compilebench.worker.state.snapshot import Key, Role, Snapshot
from compilebench.worker.state.tensors import storage_bytes
from compilebench.worker.state.walk import tensors_in

T = TypeVar("T")

SPARE_DISK = 8e9  # bytes. A model's files may take some, and compile caches need the rest
LARGEST_KEPT = 4e8  # bytes: enough for a language model's logits
KEPT_TYPES = (Key, Role, Snapshot, Work, Operators)


class SharedFiles:
    def __init__(self, folder: Path | None = None) -> None:
        """`folder` is private to the sweep and its user. Without one, nothing is shared."""
        self._folder = folder

    def __bool__(self) -> bool:
        return self._folder is not None

    def once(self, name: str, compute: Callable[[], T]) -> T:
        """The first case to ask computes it. What cannot be stored or read back, each computes.

        It may be a whole model, so it is pickled. Only this sweep's own processes can have written it.
        """
        if self._folder is None:
            return compute()
        with (self._folder / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return _stored(self._folder / name, compute, math.inf, weights_only=False)


class KeptFiles(SharedFiles):
    """Also keeps what is not too large for later sweeps, for as long as `version` gives the same answer.

    Reading it back runs no code: a file may hold only tensors, plain containers and `KEPT_TYPES`.
    """

    def __init__(self, folder: Path, version: Callable[[], str], shared: SharedFiles) -> None:
        super().__init__(folder)
        self._version = functools.cache(version)
        self._shared = shared

    def once(self, name: str, compute: Callable[[], T]) -> T:
        assert self._folder
        current = self._folder / self._version()
        for outdated in set(self._folder.glob("*")) - {current}:
            shutil.rmtree(outdated, ignore_errors=True)
        current.mkdir(parents=True, exist_ok=True)
        return _stored(
            current / name, lambda: self._shared.once(name, compute), LARGEST_KEPT, weights_only=True
        )


def _stored(file: Path, compute: Callable[[], T], largest: float, weights_only: bool) -> T:
    with contextlib.suppress(Exception), torch.serialization.safe_globals([*KEPT_TYPES]):
        found: T = torch.load(file, weights_only=weights_only)
        return found
    value = compute()
    partial = file.with_name(f"{file.name}.{os.getpid()}")
    try:
        if shutil.disk_usage(file.parent).free > SPARE_DISK and storage_bytes(tensors_in(value)) <= largest:
            torch.save(value, partial)
            partial.replace(file)
    except Exception:
        traceback.print_exc(limit=0)
        partial.unlink(missing_ok=True)
    return value
