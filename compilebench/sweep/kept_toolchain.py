"""A copy of the prepared toolchain, for the next sweep."""

import contextlib
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from compilebench.errors import UserError
from compilebench.records.environment import Environment
from compilebench.records.protocol import ImportFailedError
from compilebench.sweep.cache_home import TOOLCHAINS, cache_home
from compilebench.sweep.kept_cache import installation, revision
from compilebench.system.files import digest

MOST_TOOLCHAINS = 3
CHECKSUMS = "checksums"
UNITY_PASSED = "unity-passed"  # a folder of empty files, which sweeps add to the kept copy


@contextlib.contextmanager
def kept_toolchain(environment: Environment, folder: Path) -> Iterator[Path | None]:
    """The body prepares the toolchain in `folder`, which starts as a copy of an earlier sweep's if it can.

    A copy, so that no sweep loses its header when another clears it away. The value is where
    the unity build's probe may record its passes.
    """
    settings = f"{environment.executable} {environment.variables}"
    key = digest(f"{installation(environment)} {revision(environment.torch_path)} {settings}".encode())[:12]
    try:
        kept = cache_home() / TOOLCHAINS / key
    except UserError:  # going without costs only time
        kept = None
    if kept:
        _restore(kept, folder)
    try:
        yield kept and kept / UNITY_PASSED
    except (UserError, OSError) as error:
        if kept and not isinstance(error, ImportFailedError):  # it may no longer suit the machine
            _drop(kept)
        raise
    if kept:
        with contextlib.suppress(OSError):
            _keep(folder, kept)


def _restore(kept: Path, folder: Path) -> None:
    """It is verified before use, since a damaged probe would silently lower the vector instruction set."""
    with contextlib.suppress(OSError):
        shutil.copytree(kept, folder, ignore=shutil.ignore_patterns(UNITY_PASSED))
        if (folder / CHECKSUMS).read_bytes() == _checksums(folder):
            os.utime(kept)
            return
    shutil.rmtree(folder, ignore_errors=True)
    _drop(kept)


def _keep(folder: Path, kept: Path) -> None:
    if not kept.exists():
        kept.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept.parent) as partial:
            copy = shutil.copytree(folder, Path(partial, "copy"))
            (copy / CHECKSUMS).write_bytes(_checksums(folder))
            copy.rename(kept)
        os.utime(kept)
    for unused in sorted(kept.parent.iterdir(), key=os.path.getmtime)[:-MOST_TOOLCHAINS]:
        _drop(unused)


def _drop(kept: Path) -> None:
    """It is moved first, so that no sweep copies half of it."""
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=kept.parent) as doomed:
        kept.rename(Path(doomed, "old"))


def _checksums(folder: Path) -> bytes:
    lines = []
    for path in sorted(set(filter(Path.is_file, folder.rglob("*"))) - {folder / CHECKSUMS}):
        checksum = 0
        with path.open("rb") as file:
            while piece := file.read(2**20):
                checksum = zlib.crc32(piece, checksum)
        lines.append(f"{checksum:08x} {path.stat().st_size} {path.relative_to(folder)}\n")
    return os.fsencode("".join(lines))
