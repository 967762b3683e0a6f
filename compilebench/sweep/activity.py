"""Tells a process that computes from one that waits for a lock, a download or nothing at all."""

import contextlib
import time

import psutil

WINDOW_S = 0.3
IDLE_CORES = 0.1


class Activity:
    def __init__(self, process: psutil.Process) -> None:
        self.is_idle = False
        self._process = process
        self._since: tuple[float, float] | None = None  # the time, and the CPU time that it had used by then

    def restart(self) -> None:
        """It counts as busy until a whole window shows otherwise."""
        self.is_idle, self._since = False, None

    def sample(self) -> None:
        now = time.monotonic()
        if self._since and now - self._since[0] < WINDOW_S:
            return
        with contextlib.suppress(psutil.Error):
            used = sum(self._process.cpu_times()[:2])
            if self._since:
                self.is_idle = used - self._since[1] < IDLE_CORES * (now - self._since[0])
            self._since = now, used
