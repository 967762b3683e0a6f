"""Writes a file whole or not at all, and names a file's content by its hash."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

PARTIAL = ".partial"  # ends the name of a file that is still being written
FLUSHES_AT_ONCE = 16  # a disk takes little longer over these than over one


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def write_atomically(path: Path, text: str | bytes) -> None:
    write_each_atomically(path.parent, {path.name: text})


def write_each_atomically(folder: Path, texts: Mapping[str, str | bytes]) -> None:
    """By file name. No file gets its name until all are on the disk, so they can be flushed together."""
    if not texts:
        return
    folder.mkdir(exist_ok=True)
    files = [(folder / name, folder / (name + PARTIAL)) for name in texts]
    try:
        for (path, partial), text in zip(files, texts.values(), strict=True):
            with _blamed(path):
                partial.write_bytes(text.encode() if isinstance(text, str) else text)
        _flush_together(files)
        for path, partial in files:
            with _blamed(path):
                partial.replace(path)
    except OSError:
        for _, partial in files:
            with contextlib.suppress(OSError):
                partial.unlink()
        raise


def _flush_together(files: Sequence[tuple[Path, Path]]) -> None:
    if len(files) < FLUSHES_AT_ONCE:
        _flush(files)
        return
    from concurrent.futures import ThreadPoolExecutor  # most commands never need it

    with ThreadPoolExecutor(FLUSHES_AT_ONCE) as pool:
        list(pool.map(_flush, (files[start::FLUSHES_AT_ONCE] for start in range(FLUSHES_AT_ONCE))))


def _flush(files: Sequence[tuple[Path, Path]]) -> None:
    for path, partial in files:
        with _blamed(path), partial.open("r+b", buffering=0) as file:
            os.fsync(file.fileno())


@contextlib.contextmanager
def _blamed(path: Path) -> Iterator[None]:
    """An error names the file that was asked for, and not the partial one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
