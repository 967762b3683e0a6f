"""Makes a freshly forked process ready to run one case."""

import functools
import gc
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

from compilebench.records import protocol
from compilebench.system import machine
from compilebench.worker import devices, internals, loading
from compilebench.worker.compile import backends, compiler_options, unity_build
from compilebench.worker.internals import cpp
from compilebench.worker.perf import allocator
from compilebench.worker.shared_files import SharedFiles
from compilebench.worker.state.workload import Workload

YOUNG_OBJECTS = 100_000


def set_up(
    task: protocol.Measure, device: str, cache: Path, on_unity_build: Callable[[], None] | None = None
) -> backends.Backend:
    """Only a caller that gives `on_unity_build`, and so can report it, gets unity builds."""
    case = task.case
    allocator.fix()
    if task.settings.accuracy:  # a compile makes millions of objects, and collecting them often is time lost
        gc.set_threshold(YOUNG_OBJECTS)
    tempfile.tempdir = str(task.folder)  # which goes when the case does
    devices.select(device)
    internals.use_cache(cache)
    internals.set_compile_threads(machine.cores())
    torch.set_num_threads(max(1, (case.threads or machine.cores()) // (case.ddp or 1)))
    # Before the backend is loaded, so that what it patches stays patched.
    if on_unity_build and task.unity_build and unity_build.is_safe():
        cpp.route_cpp_kernels(unity_build.Builder(cache / "batched", on_unity_build))
    backend = backends.resolve(case.backend)
    compiler_options.apply(case)
    return backend


def builder(task: protocol.Measure, shared: SharedFiles) -> Callable[[], Workload]:
    return functools.partial(loading.load, task.case, task.entry, task.memory_limit, shared)
