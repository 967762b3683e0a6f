"""The private names of Inductor's C++ builds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol
from unittest import mock

import torch
import torch._inductor.config

from compilebench.records.torch_source import CPP_BUILD
from compilebench.worker.internals.dynamo import untraced

ENTRY = "kernel"  # the name of each kernel's function, and of the module that its binding defines

Function = Callable[..., None]


@dataclass(frozen=True)
class Build:
    """Torch's own way to build a source, with the arguments that it chose for one kernel."""

    arguments: str  # equal for kernels that are built alike
    run: Callable[[str], ModuleType]


class KernelBuilder(Protocol):
    def submit(self, source: str, build: Build) -> Function | None: ...
    def build(self) -> None: ...


def cpp_build_files() -> list[Path]:
    return [file for name in CPP_BUILD if (file := inductor_folder().parent / name).exists()]


def inductor_folder() -> Path:
    return Path(torch.__file__).parent / "_inductor"


def route_cpp_kernels(builder: KernelBuilder) -> None:
    """For the rest of this process, offer each C++ kernel to `builder` first.

    It is taken as late as possible, once torch has added its Python binding and has only to compile it.
    """
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.codecache import CppPythonBindingsCodeCache

    stock, wait = CppPythonBindingsCodeCache.load_async.__func__, AsyncCompile.wait  # type: ignore[attr-defined]

    def load_async(cls: type, main_code: str, *args: Any, **kwargs: Any) -> Any:
        if cls is CppPythonBindingsCodeCache and not kwargs.get("optimized_code"):
            in_this_thread = {name: value for name, value in kwargs.items() if name != "submit_fn"}
            build = Build(
                f"{args} {in_this_thread}", lambda source: stock(cls, source, *args, **in_this_thread)()
            )
            if function := builder.submit(main_code, build):
                module = ModuleType(ENTRY)
                setattr(module, ENTRY, function)
                return lambda: module
        return stock(cls, main_code, *args, **kwargs)

    def build_and_wait(self: Any, scope: dict[str, Any]) -> None:
        builder.build()
        wait(self, scope)

    hook: Any = classmethod(untraced(load_async))
    mock.patch.object(CppPythonBindingsCodeCache, "load_async", hook).start()
    mock.patch.object(AsyncCompile, "wait", untraced(build_and_wait)).start()


def cpp_command() -> str:
    """The command that builds a kernel, under the options now in force."""
    from torch._inductor import codecache, cpp_builder, cpu_vec_isa

    flags = codecache.CppPythonBindingsCodeCache.cpp_compile_command_flags
    options = cpp_builder.CppTorchDeviceOptions(
        vec_isa=cpu_vec_isa.pick_vec_isa(), device_type="cpu", **flags
    )
    return cpp_builder.CppBuilder("o", "i", options).get_command_line()


def source_of(library: Path) -> str:
    """What torch gave the compiler."""
    return library.with_suffix(".cpp").read_text()


def load_cpp_kernel(library: Path, module: str) -> Function:
    """Load one of a library's modules as torch loads a kernel's."""
    from torch._inductor.codecache import CppPythonBindingsCodeCache

    class Loader(CppPythonBindingsCodeCache):
        entry_function = module

    function: Function = getattr(Loader._load_library(str(library), library.name.partition(".")[0]), ENTRY)
    return function


def start_cpp_kernels(argtypes: list[str], sources: Sequence[str]) -> Callable[[], list[Function]]:
    """Hand kernels to Inductor as a graph's code does. The function that is returned waits for them."""
    from torch._inductor.async_compile import AsyncCompile

    compiler = AsyncCompile()
    with torch._inductor.config.patch(compile_threads=2):  # with one, each build would wait for the last
        scope = {source: compiler.cpp_pybinding(argtypes, source) for source in sources}

    def wait() -> list[Function]:
        with torch._inductor.config.patch(compile_threads=2):
            compiler.wait(scope)
        return list(scope.values())

    return wait
