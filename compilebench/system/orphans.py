"""Keeps hold of the descendants that leave their process group and outlive their parents."""

import contextlib
import ctypes
import os
import time
from collections.abc import Container

import psutil

PR_SET_CHILD_SUBREAPER = 36
PATIENCE_S = 5.0  # for a process that is stuck in the kernel


def adopt(wanted: bool = True) -> None:
    """On Linux, an orphaned descendant then becomes a child of this process, and not of init."""
    if psutil.LINUX:
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (wanted, 0, 0, 0)))


def children() -> set[int]:
    return {child.pid for child in psutil.Process().children()}


def kill_children(spared: Container[int] = ()) -> None:
    """And their descendants, including those that are started meanwhile."""
    deadline, forbidden = time.monotonic() + PATIENCE_S, set[int]()
    while time.monotonic() < deadline:
        doomed = [pid for pid in children() - forbidden if pid not in spared]
        if not doomed:
            return
        for pid in doomed:
            try:
                child = psutil.Process(pid)
                for process in (child, *child.children(recursive=True)):
                    process.kill()
            except psutil.AccessDenied as error:
                forbidden.add(error.pid or pid)
            except psutil.NoSuchProcess:
                pass
        time.sleep(0.005)
        for pid in doomed:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
