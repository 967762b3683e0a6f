"""Keeps Python's cycle collector out of the commands that read whole runs."""

import atexit
import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Results and rows hold no cycles, and searching them for some would take a tenth of the time or more."""
    atexit.register(gc.freeze)  # which spares the search that Python makes as it exits
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
