"""Builds a graph's C++ kernels in one translation unit, from the same sources with the same flags.

Nearly all of a kernel's build is fixed cost: starting the compiler, reading the header, linking.
"""

import contextvars
import json
import os
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from compilebench.system import machine
from compilebench.system.files import digest
from compilebench.worker.internals import cpp

# Of the torch files that build kernels, for each release on which batched outputs were found bit-identical.
VERIFIED_BUILD_CODE = frozenset(
    {
        "d2149e7422cb0d42",  # 2.14.1
    }
)
LARGEST_UNIT = 250_000  # characters. By then the fixed cost is a small part, and a second core can help
PREFIX = "#include <torch/csrc/inductor/cpp_prefix.h>"
ENTRY = re.compile(r'extern "C"\s+void\s+kernel\(')
NOT_A_PRAGMA = re.compile(r"^\s*#(?!\s*pragma)", re.MULTILINE)

Entry = Callable[[int, tuple[Any, ...]], None]  # takes a kernel's place in its unit, and its arguments


def is_safe() -> bool:
    """Someone who edits the build code must be testing their edit."""
    code = b"".join(file.read_bytes() for file in cpp.cpp_build_files())
    return digest(code)[:16] in VERIFIED_BUILD_CODE


class Kernel:
    def __init__(
        self, argtypes: Sequence[str], source: str, stock: Callable[[], Callable[..., None]]
    ) -> None:
        self.argtypes = argtypes
        self.source = source
        self.stock = stock
        self.key = digest(f"{cpp.cpp_command()} {argtypes} {source}".encode())
        self.run: Callable[..., None] | None = None

    def bind(self, entry: Entry, place: int) -> None:
        def run(*args: Any) -> None:
            if len(args) != len(self.argtypes):
                raise RuntimeError(f"requires {len(self.argtypes)} args")
            entry(place, args)

        self.run = run


class Builder:
    """Collects kernels until Inductor waits for them. `index` says where in the cache each one is."""

    def __init__(self, index: Path, on_use: Callable[[], None]) -> None:
        self._index = index
        self._on_use = on_use
        self._pending: list[Kernel] = []

    def submit(
        self, argtypes: Sequence[str], source: str, stock: Callable[[], Callable[..., None]]
    ) -> Callable[..., None] | None:
        """The kernel, or None if it cannot share a unit: it has includes or macros of its own."""
        body = source.replace(PREFIX, "", 1)
        if body == source or NOT_A_PRAGMA.search(body) or len(ENTRY.findall(body)) != 1:
            return None
        if not cpp.cpp_arithmetic_is_strict():  # then inlining could change a result
            return None
        kernel = Kernel(argtypes, body, stock)
        self._pending.append(kernel)

        def run(*args: Any) -> None:
            if not kernel.run:
                self.build()
            assert kernel.run
            kernel.run(*args)

        return run

    def build(self) -> None:
        pending, self._pending = self._pending, []
        missing = [kernel for kernel in pending if not self._find(kernel)]
        with ThreadPoolExecutor(machine.cores()) as pool:
            # Torch keeps its options in context variables, which a new thread would not see.
            builds = [
                pool.submit(contextvars.copy_context().run, self._build_unit, unit)
                for unit in _units(missing)
            ]
        for build in builds:
            build.result()

    def _find(self, kernel: Kernel) -> bool:
        try:
            name, place = json.loads((self._index / kernel.key).read_text())
            library = self._index.parent / name
        except (OSError, ValueError, TypeError):  # it is built, and entered again
            return False
        try:
            kernel.bind(cpp.load_cpp_unit(str(library)), place)
        except (OSError, ImportError):
            if library.suffix == ".so" and library.resolve().is_relative_to(self._index.parent.resolve()):
                library.unlink(missing_ok=True)  # or torch would take it for built
            return False
        self._on_use()
        return True

    def _build_unit(self, kernels: list[Kernel]) -> None:
        if len(kernels) > 1:
            try:
                entry, library = cpp.build_cpp_unit(*_translation_unit(kernels))
            except Exception:
                traceback.print_exc()  # the stock build says whether a kernel is at fault
            else:
                self._on_use()
                self._index.mkdir(parents=True, exist_ok=True)
                for place, kernel in enumerate(kernels):
                    kernel.bind(entry, place)
                    partial = self._index / f"{kernel.key}.{os.getpid()}.{id(kernel)}"
                    partial.write_text(json.dumps([os.path.relpath(library, self._index.parent), place]))
                    partial.replace(self._index / kernel.key)
                return
        for kernel in kernels:
            kernel.run = kernel.stock()


def _units(kernels: list[Kernel]) -> Iterator[list[Kernel]]:
    count = -(-sum(len(kernel.source) for kernel in kernels) // LARGEST_UNIT)
    by_size = sorted(kernels, key=lambda kernel: len(kernel.source))
    return (by_size[start::count] for start in range(min(count, len(kernels))))


def _translation_unit(kernels: list[Kernel]) -> tuple[str, str]:
    """The kernels, and the body of a function of `place` and `args` that calls one."""
    sources, cases = [PREFIX], []
    for place, kernel in enumerate(kernels):
        renamed = ENTRY.sub(f'extern "C" void kernel_{place}(', kernel.source)
        sources.append(f"namespace unit_{place} {{\n{renamed}\n}}")
        kinds = (kind.replace("const ", "") for kind in kernel.argtypes)
        arguments = ", ".join(f"parse_arg<{kind}>(args, {at})" for at, kind in enumerate(kinds))
        cases.append(f"case {place}: return unit_{place}::kernel_{place}({arguments});")
    return "\n".join(sources), "\n".join(["switch (place) {", *cases, "}"])
