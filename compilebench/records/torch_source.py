"""Torch's Python source and Inductor's templates, which an edit changes while the version stays the same."""

import contextlib
import hashlib
import os
from collections.abc import Iterator

TEMPLATES = (".jinja", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".ld")
NO_PYTHON = ("bin", "csrc", "include", "lib", "share")  # of torch's own folders
MOST_LISTED = 10
# How paths within torch begin: of the code that builds kernels, and that runs in Inductor's own processes.
CPP_BUILD = tuple(
    f"_inductor/{name}.py" for name in ("async_compile", "codecache", "config", "cpp_builder", "cpu_vec_isa")
)
TRITON_BUILD = "_inductor/runtime/"
COMPILE_WORKERS = ("_inductor/compile_worker/", "_inductor/runtime/compile_tasks.py")


def digests(torch_path: str) -> dict[str, str]:
    """A short digest of each file, by its path within torch."""
    found = {}
    for name in sorted(files(torch_path)):
        with contextlib.suppress(OSError), open(f"{torch_path}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
            found[name] = hashlib.sha256(file.read()).hexdigest()[:10]
    return found


def changes(then: dict[str, str], now: dict[str, str]) -> list[str]:
    """A line for each of the first few files that differ. An unrecorded source differs from none."""
    if not then or not now:
        return []
    lines = [
        f"torch/{name}: {'added' if name not in then else 'changed' if name in now else 'removed'}"
        for name in sorted(then.keys() | now.keys())
        if then.get(name) != now.get(name)
    ]
    if len(lines) > MOST_LISTED + 1:
        lines[MOST_LISTED:] = [f"and {len(lines) - MOST_LISTED} more of torch's files"]
    return lines


def files(folder: str, prefix: str = "", ancestors: frozenset[int] = frozenset()) -> Iterator[str]:
    """Links are followed, since an editable install may be made of them, but not in a circle."""
    if (inode := os.stat(folder).st_ino) in ancestors:  # noqa: PTH116
        return
    suffixes = (".py", *TEMPLATES) if prefix.startswith("_inductor/") else (".py",)
    for entry in os.scandir(folder):
        name = prefix + entry.name
        if entry.name.startswith((".", "__pycache__")) or name in NO_PYTHON:
            continue
        if entry.is_dir():
            yield from files(entry.path, f"{name}/", ancestors | {inode})
        elif name.endswith(suffixes):
            yield name
