"""Stops OpenMP's threads from spinning while cases share the machine.

Between operators, libgomp's threads spin for milliseconds. When another case holds the core that a
sibling needs, each operator then costs a whole time slice. The wait policy cannot be changed once the
library is loaded, and must be the stock one for timing. But libgomp hardly spins while it has more
threads than there are processors, so an idle extra team switches spinning off for as long as it lives.
"""

import ctypes
import os
import threading

from compilebench.worker import internals


class NoSpin:
    def __init__(self, is_wanted: bool = True) -> None:
        self._is_wanted = is_wanted
        self._release = threading.Event()
        self._holder: threading.Thread | None = None

    def begin(self) -> None:
        if not self._is_wanted:
            return
        self._release.clear()
        self._holder = threading.Thread(target=self._hold_a_team, daemon=True)
        self._holder.start()

    def end(self) -> None:
        self._release.set()
        if self._holder:
            self._holder.join()

    def _hold_a_team(self) -> None:
        if parallel := getattr(ctypes.CDLL(internals.LIBRARY_PATH), "GOMP_parallel", None):
            harmless = ctypes.CDLL(None).getpid
            parallel(harmless, None, (os.cpu_count() or 1) + 1, 0)
            self._release.wait()
