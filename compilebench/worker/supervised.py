"""The context of a case that a supervisor runs: it reports to that, and keeps within its limits."""

import contextlib
import errno
import functools
import sys
import threading
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import psutil
import torch

from compilebench.records import generated_code, protocol
from compilebench.records.coverage import Executed
from compilebench.records.hooks import Hook
from compilebench.records.result import Result, Status
from compilebench.system import machine
from compilebench.system.files import digest
from compilebench.text import one_line
from compilebench.worker import internals
from compilebench.worker.compile import backends, cache_keys, toolchain
from compilebench.worker.context import WorkerContext
from compilebench.worker.coverage import Recorder
from compilebench.worker.device_lock import DeviceLock
from compilebench.worker.internals import device_use
from compilebench.worker.perf import openmp
from compilebench.worker.shared_files import KeptFiles, SharedFiles

# Loading is long, and asks little more of a device than to take copies. Nobody should wait for it.
OFF_THE_DEVICE = (protocol.LOADING_BACKEND, protocol.LOADING_MODEL)
MEASURING = (protocol.TIMING, protocol.MEASURING_MEMORY)


class SupervisedContext(WorkerContext):
    def __init__(self, task: protocol.Measure, supervisor: Connection, recorder: Recorder | None) -> None:
        if recorder:
            recorder.begin_case()
        self._recorder = recorder
        self._task = task
        self._supervisor = supervisor
        self._sending = threading.Lock()
        self._case = task.case
        self._clock = protocol.PausableClock(task.folder)
        self._limit = task.memory_limit // (task.case.ddp or 1)
        is_kept = task.settings.cache == "keep"
        has_graphs = is_kept or task.is_repeat
        self.graph_cache_tag = cache_keys.GraphCacheTag(task.cache, task.case.id) if has_graphs else None
        self.out_of_disk = False
        self.shared = references = SharedFiles(None if task.case.ddp else task.shared)  # ranks make every run
        if is_kept and not task.case.ddp:
            folder = task.cache / "references" / digest(task.case.eager_side.encode())[:16]
            references = KeptFiles(folder, cache_keys.eager_code, self.shared)
        super().__init__(task.broken, references)
        self.float64_flops = task.accelerator.float64_flops if task.accelerator else 0.0
        self._shares_device = task.workers > 1 and task.case.device != "cpu"
        self._needs_warm_up = bool(task.device_lock) and not task.probe and not task.case.is_script
        self._device_lock = None
        if task.device_lock and not task.case.ddp:  # ranks have the whole machine
            self._device_lock = DeviceLock(task.device_lock, self._clock, _drain_device)
        self._first_unity_build = threading.Lock()
        self._inherited = psutil.Process().memory_info().rss
        self._eager_peak = 0
        self._started = self._clock()
        self._no_spin = openmp.NoSpin(is_wanted=not task.case.is_script)  # whose processes would inherit it
        self._no_spin.begin()

    def send(self, message: object) -> None:
        with self._sending:
            self._supervisor.send(message)

    def lose_rank(self, result: Result) -> None:
        reason = result.reason + (f" while {self.phase}" if result.status is Status.CRASH else "")
        self.send(protocol.Finished(result.model_copy(update={"reason": one_line(reason)})))

    def enter(self, phase: str) -> None:
        entered = protocol.Phase(phase)
        if self._needs_warm_up and entered == protocol.LOADING_MODEL:  # which seeds the generators afterwards
            self._needs_warm_up = False
            if backends.is_torchs(self._case.backend) and backends.uses_inductor(self._case.backend):
                toolchain.warm_up_worker(self._case.device)
        if self._recorder and entered == protocol.LOADING_MODEL:
            self._recorder.begin_model()
        if self._shares_device and entered not in MEASURING:
            _give_back_device_memory()
        if self._device_lock:
            self._device_lock.take_turn(uses_device=entered not in OFF_THE_DEVICE)
        super().enter(phase)
        self._say(phase)
        self.send(entered)

    def note_compiler_cpu(self, seconds: float) -> None:
        self._say(f"{protocol.COMPILER_CPU}{seconds:.1f}")

    def _say(self, text: str) -> None:
        with contextlib.suppress(OSError):  # the log's own disk may be full
            print(f"[compilebench {self._clock() - self._started:7.2f} s] {text}", file=sys.stderr)

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        # The lock comes first, since a case that is paused can neither drain its kernels nor let go.
        with self._device_lock.exclusive() if self._device_lock else contextlib.nullcontext():
            self.send(protocol.Quiet(wanted=True))
            self._supervisor.recv()
            self._no_spin.end()
            try:
                yield
            finally:
                self._no_spin.begin()
                self.send(protocol.Quiet(wanted=False))

    def start_compiling(self, so_far: Result) -> None:
        is_users_choice = so_far.as_written or self._case.is_script
        if self._recorder:  # it reuses no graph, which would hide the code that makes one
            self._recorder.end_model()
            internals.forget_tuning(self._task.cache)
        elif self._task.is_repeat:
            machine.keep_to_one_core()
        # What another backend reads, apart from its modules, is not known.
        elif self.graph_cache_tag and not is_users_choice and backends.is_torchs(self._case.backend):
            self.graph_cache_tag.reuse()
        self.send(protocol.Known(so_far.model_copy(update={"case": self._case})))
        if lock := self._device_lock:
            if Hook.PHASES not in self.broken:
                device_use.report_compiles(lock)
            with contextlib.suppress(AttributeError, ImportError):
                device_use.surround_benchmarks(functools.partial(lock.exclusive, linger=True))
        super().start_compiling(so_far)

    def note_code(self, graph: generated_code.Graph) -> None:
        if Hook.CODE not in self.broken:
            with contextlib.suppress(OSError):  # a full disk must not look like the compiler's fault
                generated_code.append(self._task.folder, graph)

    def executed(self) -> Executed | None:
        generated = str(self._task.folder.parent), str(self._task.cache)
        if not self._recorder:
            return None
        return self._recorder.executed(str(Path(torch.__file__).parent), generated)

    def note_short_of_device_memory(self) -> None:
        self.send(protocol.Notice.SHORT_OF_DEVICE_MEMORY)

    def note_unity_build(self) -> None:
        if self._first_unity_build.acquire(blocking=False):
            self.send(protocol.Notice.USED_UNITY_BUILD)

    def clock(self) -> float:
        return self._clock()

    def fits(self, weights: int, growth: float) -> bool:
        if not self._eager_peak:  # a later peak would include the first reference, and the compiler
            self._eager_peak = machine.peak_resident_bytes()
        fixed = self._inherited + weights
        return fixed + growth * max(0, self._eager_peak - fixed) < self._limit

    def log(self, error: BaseException) -> None:
        self.out_of_disk |= _is_out_of_disk(error)
        with contextlib.suppress(OSError):  # the log's own disk may be the full one
            traceback.print_exception(error)


def _drain_device() -> None:
    with contextlib.suppress(RuntimeError):  # a kernel's fault is raised again by the case's next operator
        if _device_is_in_use():
            torch.accelerator.synchronize()


def _give_back_device_memory() -> None:
    with contextlib.suppress(RuntimeError):
        if _device_is_in_use():
            torch.accelerator.empty_cache()


def _device_is_in_use() -> bool:
    accelerator = torch.accelerator.current_accelerator()
    module = accelerator and torch.get_device_module(accelerator)
    return bool(module and getattr(module, "is_initialized", module.is_available)())


def _is_out_of_disk(error: BaseException | None) -> bool:
    seen = []
    while error and error not in seen:
        seen.append(error)
        error = error.__cause__ or error.__context__
    return any(isinstance(each, OSError) and each.errno in (errno.ENOSPC, errno.EDQUOT) for each in seen)
