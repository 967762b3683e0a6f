"""Builds a graph's C++ kernels in one translation unit, from the same sources with the same flags.

Nearly all of a kernel's build is fixed cost: starting the compiler, reading the header, linking.
"""

import contextlib
import contextvars
import json
import os
import re
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from compilebench.system import machine
from compilebench.system.files import digest, write_atomically
from compilebench.worker.compile.build_pool import BuildPool
from compilebench.worker.internals import cpp

LARGEST_UNIT = 250_000  # characters. By then the fixed cost is a small part, and a second core can help
PREFIX = "#include <torch/csrc/inductor/cpp_prefix.h>"
ENTRY = re.compile(rf'extern "C"\s+void\s+{cpp.ENTRY}\(')
DIRECTIVE = re.compile(r"^[ \t]*#(?!\s*pragma).*", re.MULTILINE)  # other than a pragma
CONTRACTION = re.compile(r"-ffp-contract=(\w+)")
UNSAFE_MATH = re.compile(r"-Ofast|-f(no-)?(?:fast-math|unsafe-math-optimizations)")


class RewrittenError(Exception):
    """Torch changed a unit's source, and might have changed each kernel's in another way."""


def build_code() -> str:
    """Changes with the code that builds kernels, torch's and ours."""
    files = *cpp.cpp_build_files(), Path(cpp.__file__), Path(__file__)
    return digest(b"".join(file.read_bytes() for file in files))[:16]


def is_strict(command: str) -> bool:
    """If it is not, the compiler's choice of what to inline could change a result."""
    is_undone = UNSAFE_MATH.findall(command)  # of each kind of flag, the last one holds
    return CONTRACTION.findall(command)[-1:] == ["off"] and all(is_undone[-1:])


@dataclass
class Kernel:
    source: str  # with its Python binding
    build: cpp.Build
    kind: str  # the same for kernels that may share a unit
    run: cpp.Function | None = None

    @property
    def key(self) -> str:
        return digest(f"{self.kind} {self.source}".encode())

    @property
    def size(self) -> int:
        """Without the binding, which begins with a directive and is quick to compile."""
        return len(DIRECTIVE.split(self.source)[1])


class Builder:
    """Collects kernels until Inductor waits for them. `index` says where in the cache each one is."""

    def __init__(
        self,
        index: Path,
        on_use: Callable[[], None],
        on_failure: Callable[[Exception], None] = traceback.print_exception,
        pool: BuildPool | None = None,
    ) -> None:
        """With a `pool`, the index is that of the pool's folder."""
        self._pool = pool
        self._index = pool.folder / index.name if pool else index
        self._on_use = on_use
        self._on_failure = on_failure
        self._build_code = build_code()
        self._pending: list[Kernel] = []

    def submit(self, source: str, build: cpp.Build) -> cpp.Function | None:
        """The kernel, or None if it cannot share a unit, as when it has includes or macros of its own."""
        head, *rest = ENTRY.split(source)
        if len(rest) != 1 or not head.lstrip().startswith(PREFIX) or len(DIRECTIVE.findall(head)) != 1:
            return None
        if not is_strict(command := f"{cpp.cpp_command()} {build.arguments}"):
            return None
        kernel = Kernel(source, build, f"{self._build_code} {command} {DIRECTIVE.findall(source)}")
        self._pending.append(kernel)

        def run(*args: Any) -> None:
            if not kernel.run:
                self.build()
            assert kernel.run
            return kernel.run(*args)

        return run

    def build(self) -> None:
        pending, self._pending = self._pending, []
        missing = self._missing(pending)
        if self._pool:
            for alike in missing.values():
                self._build_in_pool(self._pool, alike)
            missing = self._missing([kernel for kernel in pending if not kernel.run])
        with ThreadPoolExecutor(machine.cores()) as pool:
            # Torch keeps its options in context variables, which a new thread would not see.
            builds = [
                pool.submit(contextvars.copy_context().run, self._build_unit, unit)
                for alike in missing.values()
                for unit in _units(alike)
            ]
        for build in builds:
            build.result()

    def _missing(self, kernels: list[Kernel]) -> dict[str, list[Kernel]]:
        """Loads those that have been built, and returns the others by kind."""
        missing = defaultdict(list)
        for kernel in kernels:
            if not self._find(kernel):
                missing[kernel.kind].append(kernel)
        return missing

    def _build_in_pool(self, pool: BuildPool, kernels: list[Kernel]) -> None:
        """If any kernel in the unit does not compile, each case is left to build its own."""
        first = kernels[0]
        self._on_use()  # already, so that a hang in another case's kernel leads to a stock build of this one
        with pool.turn(digest(first.kind.encode()), {each.key: each.source for each in kernels}) as taken:
            for unit in _units([replace(first, source=source) for source in taken.values()]):
                with contextlib.suppress(Exception):  # this case's own folder goes when the case does
                    library = _build_together(unit)
                    # Never in place, since a case may have loaded an earlier build of the same unit.
                    write_atomically(pool.folder / library.name, library.read_bytes())
                    self._enter(unit, pool.folder / library.name)

    def _enter(self, kernels: list[Kernel], library: Path) -> None:
        self._index.mkdir(parents=True, exist_ok=True)
        for place, kernel in enumerate(kernels):
            partial = self._index / f"{kernel.key}.{os.getpid()}.{id(kernel)}"
            partial.write_text(json.dumps([os.path.relpath(library, self._index.parent), place]))
            partial.replace(self._index / kernel.key)

    def _find(self, kernel: Kernel) -> bool:
        try:
            name, place = json.loads((self._index / kernel.key).read_text())
            library = self._index.parent / name
        except (OSError, ValueError, TypeError):  # it is built, and entered again
            return False
        try:
            kernel.run = cpp.load_cpp_kernel(library, _module(place))
        except (OSError, ImportError):
            if library.suffix == ".so" and library.resolve().is_relative_to(self._index.parent.resolve()):
                library.unlink(missing_ok=True)  # or torch would take it for built
            return False
        self._on_use()
        return True

    def _build_unit(self, kernels: list[Kernel]) -> None:
        if len(kernels) > 1:
            try:
                library = _build_together(kernels)
            except Exception as error:
                self._on_failure(error)  # the stock build says whether a kernel is at fault
            else:
                self._on_use()
                self._enter(kernels, library)
                return
        for kernel in kernels:
            kernel.run = getattr(kernel.build.run(kernel.source), cpp.ENTRY)


def _units(kernels: list[Kernel]) -> Iterator[list[Kernel]]:
    count = -(-sum(kernel.size for kernel in kernels) // LARGEST_UNIT)
    by_size = sorted(kernels, key=lambda kernel: kernel.size)
    return (by_size[start::count] for start in range(min(count, len(kernels))))


def _build_together(kernels: list[Kernel]) -> Path:
    source = _translation_unit(kernels)
    library = Path(str(kernels[0].build.run(source).__file__))
    if cpp.source_of(library).strip() != source.strip():
        raise RewrittenError("torch rewrites a source before it compiles it")
    for place, kernel in enumerate(kernels):
        kernel.run = cpp.load_cpp_kernel(library, _module(place))
    return library


def _translation_unit(kernels: list[Kernel]) -> str:
    """Each source is there word for word, in a namespace, and defines a Python module of its own."""
    directives = DIRECTIVE.findall(kernels[0].source)
    last_include = max(at for at, line in enumerate(directives) if "include" in line)
    parts = directives[: last_include + 1]  # so that the same includes do nothing within a namespace
    for place, kernel in enumerate(kernels):
        for name in ("", "PyInit_"):
            parts.append(f"#undef {name}{cpp.ENTRY}\n#define {name}{cpp.ENTRY} {name}{_module(place)}")
        parts.append(f"namespace unit_{place} {{\n{kernel.source}\n}}")
    return "\n".join(parts)


def _module(place: int) -> str:
    """The first keeps the name under which torch loads the library."""
    return f"{cpp.ENTRY}_in_unit_{place}" if place else cpp.ENTRY
