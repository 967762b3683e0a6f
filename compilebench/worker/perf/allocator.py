"""Puts malloc, and the stack of Python's frames, in a known state.

With glibc's defaults, large tensors are mapped and unmapped on every call until something happens to
grow the heap. Eager allocates more, so it pays more page faults, and the speedup depends on history.
"""

import contextlib
import ctypes
import os
import platform
import re
from collections.abc import Callable, Iterator

M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4
PRELOADED = re.compile(r"jemalloc|tcmalloc|mimalloc|tbbmalloc")
GLIBC_SETTINGS = ("MALLOC_MMAP_MAX_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_")
FIXED = "glibc, heap never trimmed or mapped"
STACK_WORDS = 2**17


def describe() -> str:
    if preloaded := PRELOADED.search(os.environ.get("LD_PRELOAD", "")):
        return f"{preloaded[0]}, preloaded"
    if platform.libc_ver()[0] != "glibc":
        return "system"
    if os.environ.keys() & GLIBC_SETTINGS or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", ""):
        return "glibc, tuned by the environment"
    return FIXED


@contextlib.contextmanager
def trimmed() -> Iterator[None]:
    """Give back the heap's free pages, before and after a body whose tensors do not fit the usual holes."""
    trim = ctypes.CDLL(None).malloc_trim if describe() == FIXED else lambda _: None
    trim(0)
    yield
    trim(0)


def fix() -> None:
    """Keep freed memory in the heap, unless the user chose an allocator or its settings."""
    if describe() == FIXED:
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)


def on_roomy_stack(run: Callable[[], object]) -> None:
    """CPython keeps frames in 16 KB chunks, and maps and unmaps one at each call that crosses an edge.

    A compile does that 100,000 times. A frame this large gets a chunk twice its size, with room for the rest.
    """

    def large_frame() -> None:
        run()

    large_frame.__code__ = large_frame.__code__.replace(co_stacksize=STACK_WORDS)
    large_frame()
