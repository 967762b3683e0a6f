"""Inductor's one-off costs on a machine with an accelerator, where the fork server may compile nothing."""

import contextlib
import importlib
from collections.abc import Callable
from pathlib import Path
from types import MappingProxyType
from typing import Any
from unittest import mock

import torch

from compilebench.system.files import digest

# Importing these asks nothing of a driver.
MODULES = (
    "torch._inductor.compile_fx",
    "torch._inductor.lowering",
    "torch._inductor.scheduler",
    "torch._inductor.codegen.triton",
    "torch._inductor.codegen.cuda_combined_scheduling",
    "torch._inductor.runtime.triton_heuristics",
    "triton",
)
# A case's own options could make a one-line function slow to compile, or leave CUDA graphs behind.
PLAIN_OPTIONS = MappingProxyType(
    dict.fromkeys(
        (
            "triton.cudagraphs",
            "max_autotune",
            "max_autotune_pointwise",
            "coordinate_descent_tuning",
            "cpp_wrapper",
            "fx_graph_cache",
        ),
        False,
    )
)


def import_inductor() -> None:
    """With the digests of torch's and Triton's files. A worker does for itself whatever fails here."""
    for module in MODULES:
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    with contextlib.suppress(Exception):
        importlib.import_module("torch._inductor.codecache").torch_key()
    with contextlib.suppress(Exception):
        importlib.import_module("torch._inductor.runtime.triton_compat").triton_key()


def share_probes(folder: Path) -> None:
    """An instruction-set probe that has succeeded in one forked process is not repeated in another."""
    from torch._inductor.cpu_vec_isa import VecISA

    probe = VecISA.check_build

    def check_build(isa: Any, code: str, *args: Any, **kwargs: Any) -> bool:
        passed = folder / digest(f"{type(isa).__name__} {code}".encode())
        if not passed.exists():
            if not probe(isa, code, *args, **kwargs):
                return False
            with contextlib.suppress(OSError):
                passed.touch()
        return True

    mock.patch.object(VecISA, "check_build", check_build).start()


def compile_plainly(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, backend="inductor", options=dict(PLAIN_OPTIONS))


def wait_for_compile_pool() -> None:
    """Until its processes have started, Inductor builds each Triton kernel itself."""
    from torch._inductor.async_compile import AsyncCompile

    AsyncCompile.wait_pool_ready()
