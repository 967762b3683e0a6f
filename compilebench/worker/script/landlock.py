"""Has the kernel refuse every write outside some folders, to this process and to all that it starts."""

import ctypes
import os
import struct
from collections.abc import Iterable
from pathlib import Path

import psutil

# From Linux's landlock.h. The system calls have these numbers on every architecture.
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
ASK_VERSION, PATH_BENEATH, PR_SET_NO_NEW_PRIVS = 1, 1, 38
WRITING = (0x1FF2, 0x3FF2, 0x7FF2)  # all the rights to write that each version knows


def version() -> int:
    """0 if this kernel has no Landlock."""
    return max(0, ctypes.CDLL(None).syscall(CREATE_RULESET, None, 0, ASK_VERSION)) if psutil.LINUX else 0


def allow_writes_only_in(folders: Iterable[Path]) -> None:
    """It binds only the calling thread, and the threads and processes that descend from it."""
    libc, rights = ctypes.CDLL(None, use_errno=True), WRITING[min(version(), len(WRITING)) - 1]
    ruleset = _checked(libc.syscall(CREATE_RULESET, struct.pack("Q", rights), 8, 0))
    for folder in filter(Path.is_dir, folders):
        descriptor = os.open(folder, os.O_PATH)
        _checked(libc.syscall(ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0))
        os.close(descriptor)
    _checked(libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    _checked(libc.syscall(RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result
