"""The cores and memory that this process may use, given its affinity and its container's limits."""

import contextlib
import math
import os
import platform
import re
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cores(root: Path = CGROUP_ROOT, membership: Path = MEMBERSHIP) -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _groups("cpu", root, membership):
        quota = _numbers(group / "cpu.max") or [
            *_numbers(group / "cpu.cfs_quota_us"),
            *_numbers(group / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2:
            limits.append(max(1, math.floor(quota[0] / quota[1])))
    return min(limits)


def free_memory(root: Path = CGROUP_ROOT, membership: Path = MEMBERSHIP) -> int:
    """Bytes that could be taken now. A container's page cache counts as free."""
    limits = [psutil.virtual_memory().available]
    for group in _groups("memory", root, membership):
        for limit in _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes"):
            used = _counters(group / "memory.stat")
            limits.append(limit - used.get("anon", used.get("total_rss", 0)))
    return min(limits)


def fork_is_safe() -> bool:
    """On macOS, system libraries that torch loads do not survive a fork."""
    return psutil.LINUX and not os.environ.get("COMPILEBENCH_SPAWN")


def cpu_name() -> str:
    named = re.search(r"^model name\s*: (.+)", _read(Path("/proc/cpuinfo")), re.MULTILINE)
    return named[1] if named else platform.machine()


def oom_kills() -> int:
    """How many processes the kernel has killed for memory."""
    return _counters(Path("/proc/vmstat")).get("oom_kill", 0)


def _groups(controller: str, root: Path, membership: Path) -> Iterator[Path]:
    """This process's control group and its ancestors, in either version of the hierarchy."""
    for line in _read(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(path.lstrip("/"))
            yield from (root / controllers / part for part in (relative, *relative.parents))


def _numbers(path: Path) -> list[int]:
    """The numbers in a file. The words for 'no limit', max and -1, are left out."""
    return [int(word) for word in _read(path).split() if word.isdigit()]


def _counters(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, _read(path).splitlines())}


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""


def keep_to_one_core() -> None:
    """Threads that do this take turns on the same core, and so see the same changes in its speed."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def peak_resident_bytes() -> int:
    """Of this process."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
