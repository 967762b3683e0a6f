"""Hooks that tell when the compiler leaves the accelerator idle, and when it measures kernels on it."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch

from compilebench.worker.internals import dynamo

Around = Callable[[], AbstractContextManager[None]]


def report_compiles(listener: dynamo.PhaseListener) -> None:
    """From now on. Export and AOTInductor do much of their work outside the phases that Dynamo logs."""

    @contextlib.contextmanager
    def exporting() -> Iterator[None]:
        listener.phase_entered("export")
        try:
            yield
        finally:
            listener.phase_left()

    dynamo.reporting_phases(listener).__enter__()
    _surround(torch.export, "export", exporting)
    _surround(torch._inductor, "aoti_compile_and_package", exporting)


def surround_benchmarks(around: Around) -> None:
    """From now on, each benchmark of Inductor's autotuning runs in `around`, which must allow nesting."""
    from torch._inductor.runtime import benchmarking

    if register := getattr(benchmarking, "set_gpu_benchmark_lock_context", None):
        register(around)
        return
    for name in dir(benchmarking.benchmarker):
        if name.startswith("benchmark_gpu"):
            _surround(benchmarking.benchmarker, name, around)


def _surround(owner: object, name: str, around: Around) -> None:
    function = getattr(owner, name)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with around():
            return function(*args, **kwargs)

    mock.patch.object(owner, name, call).start()
