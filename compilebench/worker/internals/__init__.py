"""Every private torch name that compilebench uses is in this package. When torch moves one, fix it here."""

import contextlib
import importlib
import os
import shutil
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from types import MappingProxyType
from typing import Any
from unittest import mock

import torch
import torch._dynamo
import torch._inductor.config
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

__all__ = ["TorchDispatchMode", "tree_leaves", "tree_map_only"]

LIBRARY_PATH = torch._C.__file__

# Modules, tensors and operators.

MACHINERY = ("torch._", "torch.library", "torch.fx", "torch.jit", "triton.")
COMPILED_MODULE = "_orig_mod"  # under which torch.compile's wrapper holds it
MODULE_TABLES = ("_parameters", "_buffers", "_modules")
MODULE_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
MODULE_BOOKKEEPING = frozenset(vars(torch.nn.Module())) - {"training"} | {
    "_compiled_call_impl",
    "_is_torch_compile",
}
GROUPED_PRODUCT = "_grouped_mm"
BatchNorm = torch.nn.modules.batchnorm._BatchNorm
Dropout = torch.nn.modules.dropout._DropoutNd


def view_base(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor._base


def is_alias(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.layout == other.layout == torch.strided and torch._C._is_alias_of(one, other)  # type: ignore[attr-defined]


def has_overlapping_elements(tensor: torch.Tensor) -> bool:
    return bool(torch._debug_has_internal_overlap(tensor) == 1)


def written_arguments(operator: Any) -> set[int | str]:
    """The positions and names of the arguments that an ATen operator writes to."""
    return {
        key
        for position, argument in enumerate(operator._schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
        for key in (position, argument.name)
    }


def core_operators() -> tuple[str, ...]:
    """Those that have an overload in core ATen, by names like aten.gelu."""
    names = (name.partition("::") for name in torch._C._dispatch_get_all_op_names())
    overloads = (name.partition(".") for namespace, _, name in names if namespace == "aten")
    found = (getattr(getattr(torch.ops.aten, name), overload or "default") for name, _, overload in overloads)
    return tuple(sorted({str(each.overloadpacket) for each in found if torch.Tag.core in each.tags}))


def without_dispatch_modes() -> AbstractContextManager[Any]:
    """Around compilebench's own operators, which must not be taken for the model's."""
    return _disable_current_modes()


def autograd_node_count() -> int:
    """The number that the next node of the autograd graph will get."""
    return torch._C._autograd._get_sequence_nr()


def running_autograd_node() -> int | None:
    """The number of the node whose backward is running, if one is."""
    node = torch._C._current_autograd_node()
    return None if node is None else node._sequence_nr()


@contextlib.contextmanager
def distribution_validation_kept() -> Iterator[None]:
    """torch.compile switches argument validation off for the whole process."""
    before = torch.distributions.Distribution._validate_args
    try:
        yield
    finally:
        torch.distributions.Distribution.set_default_validate_args(before)


@contextlib.contextmanager
def cpu_allocations() -> Iterator[list[int]]:
    """Fills with the bytes that the body takes from torch's CPU allocator (positive) and gives back.

    It stays empty if this torch does not tell. The profiler cannot be tested before the fork, so it is here.
    """
    sizes: list[int] = []
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        torch.empty(1, device="cpu")
        yield sizes
    with contextlib.suppress(AttributeError):
        events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
        if events := sorted(events, key=lambda event: event.start_ns()):
            sizes += [0, *(event.nbytes() for event in events[2:])]


# Dynamo.

MARK_DYNAMIC = "torch._dynamo.maybe_mark_dynamic({}, {})"  # as a script writes it


def needs_dynamo(error: BaseException) -> bool:
    """torch.cond and its kind trace their branches with Dynamo even in eager, and may fail without."""
    return any("_higher_order_ops" in frame.filename for frame in traceback.extract_tb(error.__traceback__))


def mark_dynamic(tensor: torch.Tensor, dim: int) -> None:
    torch._dynamo.maybe_mark_dynamic(tensor, dim)


def registered_backends() -> list[str]:
    return torch.compiler.list_backends(exclude_tags=())


def debugging_backends() -> list[str]:
    """Torch's own. One that is registered later may bear the same tag."""
    tagged = set(registered_backends()) - set(torch.compiler.list_backends(exclude_tags=("debug",)))
    return sorted(name for name in tagged if registered_backend(name).__module__.startswith("torch."))


def registered_backend(name: str) -> Callable[..., Any]:
    return torch._dynamo.lookup_backend(name)


# Inductor.

OPTION_MODULES = MappingProxyType(
    {
        "inductor": "torch._inductor.config",
        "dynamo": "torch._dynamo.config",
        "functorch": "torch._functorch.config",
        "fx": "torch.fx.experimental._config",
    }
)
EAGER_RANDOM_NUMBERS = ("inductor", "fallback_random", True), ("dynamo", "use_numpy_random_stream", True)


@contextlib.contextmanager
def eager_random_numbers() -> Iterator[None]:
    """The compiled model draws from the generators that eager does, torch's and NumPy's."""
    with contextlib.ExitStack() as stack:
        for component, key, value in EAGER_RANDOM_NUMBERS:
            stack.enter_context(_option_modules()[component].patch(key, value))
        yield


def _option_modules() -> dict[str, Any]:
    return {component: importlib.import_module(name) for component, name in OPTION_MODULES.items()}


def option_types() -> dict[str, dict[str, Any]]:
    """For each part of the compiler, the type of each of its options."""
    return {
        component: {key: entry.value_type for key, entry in module._config.items()}
        for component, module in _option_modules().items()
    }


def set_option(component: str, key: str, value: object) -> None:
    setattr(_option_modules()[component], key, value)


def is_freezing() -> bool:
    """Within a compile, this includes the options that the model gave to its own torch.compile."""
    return bool(torch._inductor.config.freezing) and not torch.is_grad_enabled()


def mode_options(mode: str) -> dict[str, Any]:
    return torch._inductor.list_mode_options(mode)


def build_ahead_of_time(exported: torch.export.ExportedProgram, file: str) -> Callable[..., Any]:
    package = torch._inductor.aoti_compile_and_package(exported, package_path=file)
    return torch._inductor.aoti_load_package(package)


def cuda_graphs_in_use() -> bool:
    trees = sys.modules.get("torch._inductor.cudagraph_trees")
    return bool(
        trees
        and torch.cuda.is_initialized()
        and trees.get_manager(torch.cuda.current_device(), create_if_none_exists=False)
    )


def use_cache(directory: Path) -> None:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(directory)
    os.environ["TRITON_CACHE_DIR"] = str(directory / "triton")


def forget_tuning(cache: Path) -> None:
    """Remove what benchmarks have decided, which no key ties to the code that decides."""
    shutil.rmtree(cache / "cache", ignore_errors=True)
    for file in cache.glob("*/*.best_config"):
        file.unlink(missing_ok=True)


def cpp_compiler() -> str:
    from torch._inductor.cpp_builder import get_cpp_compiler

    return get_cpp_compiler()


def set_compile_threads(cores: int) -> None:
    """Inductor counts the machine's cores, which in a container are not all ours."""
    if "TORCHINDUCTOR_COMPILE_THREADS" not in os.environ:
        torch._inductor.config.compile_threads = min(cores, torch._inductor.config.compile_threads or cores)


def without_compile_pool() -> AbstractContextManager[Any]:
    """A pool's threads would not survive the fork."""
    patch: AbstractContextManager[Any] = torch._inductor.config.patch(compile_threads=1)
    return patch


def keep_headers_in(cache: Path) -> None:
    from torch._inductor import codecache

    codecache._HEADER_DIR = str(cache / "precompiled_headers")
    codecache._HEADER_LOCK_DIR = str(cache / "precompiled_headers" / "locks")


def build_header(cache: Path) -> None:
    """It assumes that the instruction-set probes will succeed. A header for a wrong guess is never used."""
    from torch._inductor import codecache, cpu_vec_isa

    keep_headers_in(cache)
    use_cache(cache)
    with mock.patch.object(cpu_vec_isa.VecISA, "check_build", return_value=True):
        codecache.CppPythonBindingsCodeCache.load_pybinding_async([], "")  # which builds nothing else


def prepare_toolchain(cache: Path) -> None:
    """Run the instruction-set probes side by side."""
    from torch._inductor import codecache, cpu_vec_isa

    use_cache(cache)
    keep_headers_in(cache)
    flags = set(cpu_vec_isa.x86_isa_checker())
    candidates = [isa for isa in cpu_vec_isa.supported_vec_isa_list if flags.issuperset(str(isa).split())]
    # Each probe imports this, and threads must not race to do so.
    importlib.import_module("torch.utils.cpp_extension")
    with ThreadPoolExecutor() as pool:
        probes = pool.map(bool, candidates)
        importlib.import_module("torch._inductor.compile_fx")
        codecache.torch_key()
        list(probes)
