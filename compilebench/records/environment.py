"""The software and hardware that a run's results belong to."""

import os
from typing import Any

from pydantic import Field

from compilebench.records import options, torch_source
from compilebench.records.base import Record
from compilebench.text import redact

# The only variables that are ever stored. A list of prefixes would let in tokens and cache passwords.
RESULT_VARIABLES = (
    "ATEN_CPU_CAPABILITY",
    "CC",
    "CUBLAS_WORKSPACE_CONFIG",
    "CUDA_VISIBLE_DEVICES",
    "CXX",
    "DNNL_DEFAULT_FPMATH_MODE",
    "DNNL_MAX_CPU_ISA",
    "GLIBC_TUNABLES",
    "GOMP_CPU_AFFINITY",
    "GOMP_SPINCOUNT",
    "HIP_VISIBLE_DEVICES",
    "KMP_AFFINITY",
    "KMP_BLOCKTIME",
    "LD_PRELOAD",
    "MALLOC_CONF",
    "MALLOC_MMAP_MAX_",
    "MALLOC_MMAP_THRESHOLD_",
    "MALLOC_TRIM_THRESHOLD_",
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "MKL_NUM_THREADS",
    "NVIDIA_TF32_OVERRIDE",
    "OMP_NUM_THREADS",
    "OMP_PLACES",
    "OMP_PROC_BIND",
    "OMP_WAIT_POLICY",
    "ONEDNN_DEFAULT_FPMATH_MODE",
    "ONEDNN_MAX_CPU_ISA",
    "PYTHONHASHSEED",
    "PYTHONPATH",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "THP_MEM_ALLOC_ENABLE",
    "TIMM_FUSED_ATTN",
    "TORCHDYNAMO_CAPTURE_DYNAMIC_OUTPUT_SHAPE_OPS",
    "TORCHDYNAMO_CAPTURE_SCALAR_OUTPUTS",
    "TORCHDYNAMO_DISABLE",
    "TORCHDYNAMO_SUPPRESS_ERRORS",
    "TORCHINDUCTOR_AUTOGRAD_CACHE",
    "TORCHINDUCTOR_COMPILE_THREADS",
    "TORCHINDUCTOR_COORDINATE_DESCENT_TUNING",
    "TORCHINDUCTOR_CPP_DYNAMIC_THREADS",
    "TORCHINDUCTOR_CPP_ENABLE_FLOATING_POINT_CONTRACT_FLAG",
    "TORCHINDUCTOR_CPP_ENABLE_UNSAFE_MATH_OPT_FLAG",
    "TORCHINDUCTOR_CPP_WRAPPER",
    "TORCHINDUCTOR_CUDAGRAPHS",
    "TORCHINDUCTOR_EMULATE_PRECISION_CASTS",
    "TORCHINDUCTOR_FORCE_DISABLE_CACHES",
    "TORCHINDUCTOR_FORCE_LAYOUT_OPT",
    "TORCHINDUCTOR_FREEZING",
    "TORCHINDUCTOR_FX_GRAPH_CACHE",
    "TORCHINDUCTOR_LAYOUT_OPTIMIZATION",
    "TORCHINDUCTOR_MAX_AUTOTUNE",
    "TORCHINDUCTOR_MAX_AUTOTUNE_GEMM",
    "TORCHINDUCTOR_MAX_AUTOTUNE_GEMM_BACKENDS",
    "TORCHINDUCTOR_MAX_AUTOTUNE_POINTWISE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
    "TORCH_COMPILE_DISABLE",
)


class Environment(Record):
    compilebench: str
    python: str
    executable: str
    torch_version: str
    torch_commit: str
    torch_path: str
    libraries: dict[str, str]
    system: str
    cpu: str
    cores: int
    device: str
    accelerator: str | None
    driver: str | None = None
    tf32: tuple[str, ...] = ()  # the operators that may use it by default
    compiler: str | None
    allocator: str
    core_operators: tuple[str, ...] = Field(default=(), repr=False)  # this torch's core ATen
    debugging_backends: tuple[str, ...] = Field(default=(), repr=False)  # meant to run eager's kernels
    variables: dict[str, str] = Field(default_factory=dict)
    torch_source: dict[str, str] = Field(default_factory=dict, repr=False)  # digests, by path within torch


def differences(then: Environment, now: Environment) -> list[str]:
    """A line for each thing that is not the same."""
    changed = options.changes(facts(then), facts(now))
    return changed + torch_source.changes(then.torch_source, now.torch_source)


def facts(environment: Environment) -> dict[str, Any]:
    """By name, apart from torch's source and the lists that follow from it."""
    of_torch = {"torch_source", "core_operators", "debugging_backends"}
    plain = environment.model_dump(exclude={"libraries", "variables", *of_torch})
    return plain | environment.libraries | environment.variables


def result_variables() -> dict[str, str]:
    return {name: redact(os.environ[name]) for name in RESULT_VARIABLES if name in os.environ}
