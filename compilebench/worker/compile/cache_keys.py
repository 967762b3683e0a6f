"""Keeps the graphs and references that other code made out of reach, when caches are kept.

Torch keys its graph caches by its own Python modules. It knows nothing of Inductor's templates, nor of a
model, backend or library that registers a lowering or patches a pass.
"""

import contextlib
import gc
import os
import sys
import time
import types
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch

from compilebench.records.base import Record
from compilebench.system.files import digest, write_atomically
from compilebench.worker import internals
from compilebench.worker.internals import cpp

IMPORTED_NS = time.time_ns()  # before any library that a case uses
SETTLED = ("torch", "compilebench", *sys.stdlib_module_names)  # torch has a key of its own

Stamps = dict[str, tuple[int, int, int]]  # by file: its size, and when its content and its inode changed


class Imports(Record):
    """The code that was loaded while a case's graphs were cached under `tag`."""

    tag: str
    before_compiling: Stamps
    in_all: Stamps


class GraphCacheTag:
    """A case gets the tag of its last run if nothing that it imported then, early or late, has changed."""

    def __init__(self, cache: Path, case_id: str) -> None:
        self._file = cache / "imports" / f"{digest(case_id.encode())[:16]}.json"
        self._generated = str(cache), os.environ["TMPDIR"]
        self._users = torch.compiler.config.cache_key_tag
        self._current: Imports | None = None
        torch.compiler.config.cache_key_tag = uuid.uuid4().hex  # for whatever is compiled before `reuse`

    def reuse(self) -> None:
        """Call it once the model has run eagerly."""
        loaded = self._loaded()
        self._current = Imports(tag=uuid.uuid4().hex, before_compiling=loaded, in_all=loaded)
        with contextlib.suppress(OSError, ValueError):
            earlier = Imports.model_validate_json(self._file.read_bytes())
            self._file.unlink()  # a process that dies cannot say what else it imported
            if earlier.before_compiling == loaded and _stamps(earlier.in_all) == earlier.in_all:
                self._current = earlier
        torch.compiler.config.cache_key_tag = self._users + self._current.tag

    def save(self) -> None:
        """Call it once nothing more is compiled. A file edited meanwhile may not be the one that ran."""
        if self._current:
            files = self._loaded() | self._current.in_all
            if all(changed < IMPORTED_NS for _, _, changed in files.values()):
                self._file.parent.mkdir(parents=True, exist_ok=True)
                text = self._current.model_copy(update={"in_all": files}).model_dump_json()
                with contextlib.suppress(FileNotFoundError):  # another sweep is saving the same
                    write_atomically(self._file, text)

    def _loaded(self) -> Stamps:
        templates = (
            file for file in cpp.inductor_folder().rglob("*.*") if file.suffix not in (".py", ".pyc")
        )
        modules = (file for name, file in _imported() if name.partition(".")[0] not in SETTLED)
        files = (*map(str, templates), *modules, *_loaded_by_path(), *torch.ops.loaded_libraries)
        return _stamps(file for file in files if not file.startswith(self._generated))


def eager_code() -> str:
    """Changes with any Python file that has been imported, other than the compiler's."""
    files = (file for name, file in _imported() if not name.startswith(internals.MACHINERY))
    return digest(str(sorted(_stamps(file for file in files if file.endswith(".py")).items())).encode())[:16]


def _loaded_by_path() -> set[str]:
    """A plug-in that was run from its file is in no module, but what it registered is still alive."""
    gc.collect()  # or the answer would depend on when garbage was last collected
    files = {item.__code__.co_filename for item in gc.get_objects() if type(item) is types.FunctionType}
    return files - {file for _, file in _imported()}


def _imported() -> Iterator[tuple[str, str]]:
    for name, module in sys.modules.copy().items():
        if isinstance(file := getattr(module, "__file__", None), str):
            yield name, file


def _stamps(files: Iterable[str]) -> Stamps:
    stamps = {}
    for file in files:
        with contextlib.suppress(OSError):
            status = Path(file).stat()
            stamps[file] = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return stamps
