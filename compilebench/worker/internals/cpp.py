"""The private names of Inductor's C++ builds."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol
from unittest import mock

import torch
import torch._inductor.config

from compilebench.worker.internals.dynamo import untraced


class KernelBuilder(Protocol):
    def submit(
        self, argtypes: Sequence[str], source: str, stock: Callable[[], Callable[..., None]]
    ) -> Callable[..., None] | None: ...
    def build(self) -> None: ...


def cpp_build_files() -> list[Path]:
    names = "async_compile", "codecache", "cpp_builder", "cpu_vec_isa"
    return [file for name in names if (file := inductor_folder() / f"{name}.py").exists()]


def inductor_folder() -> Path:
    return Path(torch.__file__).parent / "_inductor"


def route_cpp_kernels(builder: KernelBuilder) -> None:
    """For the rest of this process, offer each C++ kernel to `builder` first."""
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.codecache import CppPythonBindingsCodeCache

    stock, wait = AsyncCompile.cpp_pybinding, AsyncCompile.wait

    def submit(self: Any, argtypes: list[str], source: str) -> Any:
        alone = functools.partial(CppPythonBindingsCodeCache.load_pybinding, argtypes, source)
        return builder.submit(argtypes, source, alone) or stock(self, argtypes, source)

    def build_and_wait(self: Any, scope: dict[str, Any]) -> None:
        builder.build()
        wait(self, scope)

    mock.patch.multiple(AsyncCompile, cpp_pybinding=untraced(submit), wait=untraced(build_and_wait)).start()


def cpp_arithmetic_is_strict() -> bool:
    options = torch._inductor.config.cpp
    return not options.enable_unsafe_math_opt_flag and options.enable_floating_point_contract_flag == "off"


def cpp_command() -> str:
    """The command that builds a kernel, under the options now in force."""
    from torch._inductor import codecache, cpp_builder, cpu_vec_isa

    flags = codecache.CppPythonBindingsCodeCache.cpp_compile_command_flags
    options = cpp_builder.CppTorchDeviceOptions(
        vec_isa=cpu_vec_isa.pick_vec_isa(), device_type="cpu", **flags
    )
    return cpp_builder.CppBuilder("o", "i", options).get_command_line()


def build_cpp_unit(source: str, dispatch: str) -> tuple[Callable[..., None], str]:
    """Build it as torch builds one kernel. Returns its entry, and the path of its library."""
    from torch._inductor.codecache import CppPythonBindingsCodeCache

    function = f"static void dispatch(int64_t place, PyObject* args) {{\n{dispatch}\n}}"

    class Unit(CppPythonBindingsCodeCache):
        extra_parse_arg = function.replace("{", "{{").replace("}", "}}")
        call_entry_function = (
            "dispatch(parse_arg<int64_t>(args, 0), PyTuple_GET_ITEM(args, 1)); Py_RETURN_NONE;"
        )

    entry = Unit.load_pybinding(["int64_t", "PyObject*"], source)
    return entry, entry.__self__.__file__


def load_cpp_unit(library: str) -> Callable[..., None]:
    from torch._inductor.codecache import CppPythonBindingsCodeCache

    key = Path(library).name.partition(".")[0]
    entry: Callable[..., None] = CppPythonBindingsCodeCache._load_library(library, key).kernel
    return entry
