"""Lets tiny cases in different processes put their kernels into one translation unit.

Each offers its kernels and waits for a lock. Whoever gets that first builds all that are on offer by then.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

CORES_PER_LOCK = 4  # a build takes one core, and the others prepare the kernels for the next


class BuildPool:
    def __init__(self, folder: Path, cores: int) -> None:
        """`folder` is private to the sweep."""
        self.folder = folder / str(os.getpid() % max(1, cores // CORES_PER_LOCK))

    @contextlib.contextmanager
    def turn(self, kind: str, sources: dict[str, str]) -> Iterator[dict[str, str]]:
        """Offer these sources, by key. Yields all of this kind that no earlier turn has taken."""
        offers = self.folder / kind
        offers.mkdir(parents=True, exist_ok=True)
        for key, source in sources.items():
            (partial := self.folder / f"{key}.{os.getpid()}").write_text(source)
            partial.replace(offers / key)
        with (self.folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            is_needed = any((offers / key).exists() for key in sources)
            taken = {file.name: file.read_text() for file in offers.iterdir()} if is_needed else {}
            for key in taken:
                (offers / key).unlink()
            yield taken
