"""The lock through which the cases on one accelerator let each other measure it undisturbed."""

import contextlib
import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from compilebench.records.protocol import PausableClock

FREE, SHARED, EXCLUSIVE = fcntl.LOCK_UN, fcntl.LOCK_SH, fcntl.LOCK_EX
POLL_S = 0.004
LINGER_S = 0.5  # for which a case keeps the device after a benchmark, in case another follows


class DeviceLock:
    """Shared while a case may launch kernels, exclusive while it measures, and free while it compiles.

    A case lets go of the lock before it waits for it, so no two can wait for each other. Whoever waits
    holds a turnstile, which keeps newcomers from overtaking one that wants the device to itself. The
    kernel releases both for a case that dies.
    """

    def __init__(
        self, file: Path, clock: PausableClock, synchronise: Callable[[], None], linger_s: float = LINGER_S
    ) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        self._lock, self._turnstile = (
            os.open(name, os.O_RDWR | os.O_CREAT, 0o600) for name in (file, f"{file}.turnstile")
        )
        self._clock = clock
        self._synchronise = synchronise
        self._linger_s = linger_s
        self._changing = threading.Lock()  # autograd's thread compiles too, and a timer ends the lingering
        self._held = FREE
        self._uses_device = False
        self._compiler_depth = 0
        self._exclusive_depth = 0
        self._lingering: threading.Timer | None = None

    def take_turn(self, uses_device: bool = True) -> None:
        """Let in whoever is waiting, and then go on."""
        with self._changing:
            self._uses_device = uses_device
            if not self._exclusive_depth:
                self._hold(FREE)
                self._hold(self._usual())

    def phase_entered(self, phase: str) -> None:
        self._nest_compiler(1)

    def phase_left(self) -> None:
        self._nest_compiler(-1)

    @contextlib.contextmanager
    def exclusive(self, linger: bool = False) -> Iterator[None]:
        """It may be nested. Lingering spares a series of benchmarks a wait for the others before each."""
        with self._changing:
            self._hold(EXCLUSIVE)
            self._exclusive_depth += 1
        try:
            yield
        finally:
            with self._changing:
                self._exclusive_depth -= 1
                if not self._exclusive_depth:
                    self._synchronise()
                    if linger:
                        self._lingering = threading.Timer(self._linger_s, self._stop_lingering)
                        self._lingering.daemon = True
                        self._lingering.start()
                    else:
                        self._step_down()

    def _nest_compiler(self, change: int) -> None:
        with self._changing:
            before = self._usual()
            self._compiler_depth = max(0, self._compiler_depth + change)
            if not self._exclusive_depth and self._usual() != before:
                self._hold(self._usual())

    def _usual(self) -> int:
        return SHARED if self._uses_device and not self._compiler_depth else FREE

    def _stop_lingering(self) -> None:
        with self._changing:
            if self._lingering is threading.current_thread():
                self._step_down()

    def _step_down(self) -> None:
        """From exclusive, which needs no wait, and no call to the device from a thread that has none."""
        self._held = self._usual()
        self._wait_for(self._lock, self._held)

    def _hold(self, wanted: int) -> None:
        if self._lingering:
            self._lingering.cancel()
            self._lingering = None
        if wanted == self._held:
            return
        if self._held != FREE:
            self._synchronise()  # or queued kernels would run on, into another case's measurement
            fcntl.flock(self._lock, FREE)
            self._held = FREE
        if wanted != FREE:
            self._wait_for(self._turnstile, wanted)
            try:
                self._wait_for(self._lock, wanted)
                self._held = wanted
            finally:
                fcntl.flock(self._turnstile, FREE)

    def _wait_for(self, file: int, mode: int) -> None:
        """It polls, so that the supervisor sees the wait grow, and does not take it for a hang."""
        while True:
            began = self._clock()
            with contextlib.suppress(BlockingIOError):
                return fcntl.flock(file, mode | fcntl.LOCK_NB)
            time.sleep(POLL_S)
            self._clock.add_wait(self._clock() - began)
