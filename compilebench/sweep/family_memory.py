"""The host memory that a process and its descendants hold, counted no more exactly than is needed."""

import contextlib
import time

import psutil

FIND_CHILDREN_S = 1.0  # between searches for children, each of which reads all of /proc
RECOUNT_S = 2.0  # between exact counts, each of which walks the page tables


class FamilyMemory:
    def __init__(self, process: psutil.Process, limit: int) -> None:
        self.peak_bytes = 0
        self._process = process
        self._limit = limit
        self._children: list[psutil.Process] = []
        self._find_children_at = self._recount_at = 0.0
        self._resident = self._anonymous = self._overcount = 0

    def resident_bytes(self, find_children: bool) -> int:
        """What the family would hold if it ran alone."""
        with contextlib.suppress(psutil.Error):
            if find_children and time.monotonic() >= self._find_children_at:
                self._children = self._process.children(recursive=True)
                self._find_children_at = time.monotonic() + FIND_CHILDREN_S
            sizes = [process.memory_info() for process in self._family()]
            rss = sum(size.rss for size in sizes)
            self._anonymous = rss - sum(getattr(size, "shared", 0) for size in sizes)
            if rss > self._limit and len(sizes) > 1 and psutil.LINUX:
                # Forked children share most of their pages. Counting those once is too slow to do always.
                rss = max(self._proportional_bytes(), sizes[0].rss)
            self._resident, self.peak_bytes = rss, max(self.peak_bytes, rss)
        return self._resident

    def unshared_bytes(self, exactly: bool) -> int:
        """What it adds to the machine's load, as of the last `resident_bytes`.

        Libraries, which every case maps, are left out. Pages that forks share are divided only `exactly`.
        """
        if not exactly or not psutil.LINUX:
            return self._anonymous
        if time.monotonic() >= self._recount_at:
            with contextlib.suppress(psutil.Error):
                self._overcount = max(0, self._anonymous - self._proportional_bytes())
                self._recount_at = time.monotonic() + RECOUNT_S
        return max(0, self._anonymous - self._overcount)

    def _family(self) -> list[psutil.Process]:
        return [self._process, *(child for child in self._children if child.is_running())]

    def _proportional_bytes(self) -> int:
        return sum(process.memory_full_info().pss for process in self._family())
