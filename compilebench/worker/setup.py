"""Makes a freshly forked process ready to run one case."""

import functools
import gc
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from compilebench.records import protocol
from compilebench.system import machine
from compilebench.worker import devices, internals, loading
from compilebench.worker.compile import backends, compiler_options, unity_build
from compilebench.worker.compile.build_pool import BuildPool
from compilebench.worker.internals import cpp
from compilebench.worker.perf import allocator
from compilebench.worker.shared_files import SharedFiles
from compilebench.worker.state.workload import Workload

YOUNG_OBJECTS = 1_000_000


def take_card(task: protocol.Measure) -> protocol.Measure:
    """Make the card that it was given the one that a device without an index means.

    It must come before anything touches the accelerator. Returns the task as this process then sees it.
    """
    if not task.accelerator or task.case.ddp or task.case.device == task.accelerator.device:
        return task
    kind, _, index = task.accelerator.device.partition(":")
    if kind != "cuda":
        if int(index or 0):
            torch.accelerator.set_device_index(int(index))
        return task
    # The other cards are hidden, so that a model's own "cuda:0" is this one too.
    names = ("HIP_VISIBLE_DEVICES",) * bool(torch.version.hip) + ("CUDA_VISIBLE_DEVICES",)
    visible = next(filter(None, map(os.environ.get, names)), None)
    os.environ.update(dict.fromkeys(names, visible.split(",")[int(index)].strip() if visible else index))
    return replace(task, accelerator=replace(task.accelerator, device=f"{kind}:0"))


def compile_threads(task: protocol.Measure, cores: int) -> int:
    """With one, Inductor starts no pool, whose processes would each import torch for no spare core."""
    share = max(1, cores // task.workers)
    return 1 if share == 1 and task.case.device != "cpu" else min(cores, 2 * share)


def model_threads(task: protocol.Measure, cores: int) -> int:
    return max(1, (task.case.threads or cores) // (task.case.ddp or 1))


def host_threads(task: protocol.Measure, cores: int) -> int:
    """A case on an accelerator keeps to its share of the cores, unless --threads gave another number."""
    threads = model_threads(task, cores)
    is_free = task.case.device != "cpu" and threads == cores
    return min(threads, max(2, cores // task.workers)) if is_free else threads


def set_up(
    task: protocol.Measure, device: str, cache: Path, on_unity_build: Callable[[], None] | None = None
) -> backends.Backend:
    """Only a caller that gives `on_unity_build`, and so can report it, gets unity builds."""
    case, cores = task.case, machine.cores()
    if not case.is_script:  # which is timed as it would run by itself
        allocator.fix()
    if task.settings.accuracy:  # a compile makes millions of objects, and collecting them often is time lost
        gc.set_threshold(YOUNG_OBJECTS)
    tempfile.tempdir = str(task.folder)  # which goes when the case does
    devices.select(device)
    internals.use_cache(cache)
    internals.set_compile_threads(compile_threads(task, cores))
    torch.set_num_threads(host_threads(task, cores))
    # Before the backend is loaded, so that what it patches stays patched.
    if on_unity_build and task.unity_build:
        pool = BuildPool(task.build_pool, cores) if task.build_pool else None
        cpp.route_cpp_kernels(unity_build.Builder(cache / "batched", on_unity_build, pool=pool))
    backend = backends.resolve(case.backend)
    compiler_options.apply(case)
    return backend


def builder(task: protocol.Measure, shared: SharedFiles) -> Callable[[], Workload]:
    load = functools.partial(loading.load, task.case, task.entry, task.memory_limit, shared)
    cores = machine.cores()
    own, sharing = model_threads(task, cores), host_threads(task, cores)

    def load_with_own_threads() -> Workload:
        """A sum's last bits depend on the threads, and the weights must not depend on the other cases."""
        torch.set_num_threads(own)
        try:
            return load()
        finally:
            torch.set_num_threads(sharing)

    return load if own == sharing else load_with_own_threads
