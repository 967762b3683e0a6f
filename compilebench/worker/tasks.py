"""What a forked task does, and how it talks to the supervisor."""

import contextlib
import errno
import faulthandler
import importlib
import resource
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from compilebench.errors import UserError
from compilebench.records import protocol
from compilebench.records.result import Result, Status
from compilebench.system.files import digest
from compilebench.text import describe, one_line
from compilebench.worker import internals, self_test, setup
from compilebench.worker.compile import backends, cache_keys
from compilebench.worker.compile.toolchain import warm_up
from compilebench.worker.ddp.ranks import LeadingPipeline, Loss, Team
from compilebench.worker.environment_query import survey
from compilebench.worker.perf import openmp
from compilebench.worker.pipeline import MeasureOptions, Pipeline, WorkerContext
from compilebench.worker.probe.probes import answer
from compilebench.worker.shared_files import KeptFiles, SharedFiles


class SupervisedContext(WorkerContext):
    def __init__(self, task: protocol.Measure, supervisor: Connection) -> None:
        self._supervisor = supervisor
        self._sending = threading.Lock()
        self._case = task.case
        self.broken = task.broken
        self._clock = protocol.PausableClock(task.folder)
        self._limit = task.memory_limit // (task.case.ddp or 1)
        is_kept = task.settings.cache == "keep"
        self.graph_cache_tag = cache_keys.GraphCacheTag(task.cache, task.case.id) if is_kept else None
        self.out_of_disk = False
        self.shared = SharedFiles(None if task.case.ddp else task.shared)  # the ranks must all run every lane
        self.references = self.shared
        if is_kept and not task.case.ddp:
            folder = task.cache / "references" / digest(task.case.eager_side.encode())[:16]
            self.references = KeptFiles(folder, cache_keys.eager_code, self.shared)
        self._first_batch = threading.Lock()
        self._inherited = psutil.Process().memory_info().rss
        self._eager_peak = 0
        self._started = self._clock()
        self._courtesy = openmp.NoSpin()
        self._courtesy.begin()

    def send(self, message: object) -> None:
        with self._sending:
            self._supervisor.send(message)

    def lose(self, loss: Loss) -> None:
        status, reason = loss
        reason += f" while {self.current.name}" if status is Status.CRASH else ""
        self.send(protocol.Finished(Result(case=self._case, status=status, reason=one_line(reason))))

    def phase(self, phase: protocol.Phase) -> None:
        super().phase(phase)
        print(f"[compilebench {self._clock() - self._started:7.2f} s] {phase.name}", file=sys.stderr)
        self.send(phase)

    @contextlib.contextmanager
    def quiet(self) -> Iterator[None]:
        self.send(protocol.Quiet(wanted=True))
        self._supervisor.recv()
        self._courtesy.end()
        try:
            yield
        finally:
            self._courtesy.begin()
            self.send(protocol.Quiet(wanted=False))

    def compiling(self, so_far: Result) -> None:
        # What another backend reads, apart from its modules, is not known.
        if self.graph_cache_tag and not so_far.as_written and backends.is_torchs(self._case.backend):
            self.graph_cache_tag.reuse()
        self.send(protocol.Known(so_far))
        super().compiling(so_far)

    def use_batched_build(self) -> None:
        if self._first_batch.acquire(blocking=False):
            self.send(protocol.Batched())

    def clock(self) -> float:
        return self._clock()

    def fits(self, held: int, multiple: float) -> bool:
        if not self._eager_peak:  # a later peak would include the first reference, and the compiler
            unit = 1 if sys.platform == "darwin" else 1024
            self._eager_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
        fixed = self._inherited + held
        return fixed + multiple * max(0, self._eager_peak - fixed) < self._limit

    def log(self, error: BaseException) -> None:
        self.out_of_disk |= _is_out_of_disk(error)
        with contextlib.suppress(OSError):  # the log's own disk may be the full one
            traceback.print_exception(error)


def _is_out_of_disk(error: BaseException | None) -> bool:
    seen = []
    while error and error not in seen:
        seen.append(error)
        error = error.__cause__ or error.__context__
    return any(isinstance(each, OSError) and each.errno in (errno.ENOSPC, errno.EDQUOT) for each in seen)


def preload() -> None:
    """Do, before the fork, the lazy imports that every case would otherwise repeat."""
    self_test.lacking_names(with_inductor=False)
    importlib.import_module("scipy.special")
    internals.registered_backends()


def perform(task: protocol.Task, supervisor: Connection) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # the supervisor asks where a hung case is before it kills it
    sys.path.append(str(Path.cwd()))  # for package.module:name, but last, so that it shadows no library
    if isinstance(task, protocol.Measure):
        _measure(task, supervisor)
    else:
        try:
            supervisor.send(survey(task) if isinstance(task, protocol.EnvironmentQuery) else warm_up(task))
        except UserError as error:
            supervisor.send(error)


def _wanted(task: protocol.Measure) -> MeasureOptions:
    if task.is_warm_start:
        return MeasureOptions(flops=False, compile_time=True)
    timed, traces = not task.settings.accuracy, None if task.probe else task.traces
    return MeasureOptions(
        flops=not task.probe,
        compile_time=timed,
        speed=timed,
        fewest_pairs=task.settings.repeat,
        profiles=task.settings.export_profiler_trace,
        traces=traces,
    )


def _measure(task: protocol.Measure, supervisor: Connection) -> None:
    case = task.case
    team = Team(task) if case.ddp else None
    host = SupervisedContext(task, supervisor)
    try:
        if team:
            team.lead(host.lose)
        host.phase(protocol.Phase("loading the backend"))
        backend = setup.set_up(task, case.device, task.cache, None if team else host.use_batched_build)
        pipeline = LeadingPipeline if team else Pipeline
        build = setup.builder(task, host.shared)
        if task.probe and not team:
            result = answer(task, build, backend, _wanted(task), host, host.send)
        else:
            result = pipeline(case, build, backend, _wanted(task), host).run()
        if host.graph_cache_tag:
            host.graph_cache_tag.save()
        finished = protocol.Finished(result, out_of_disk=host.out_of_disk)
    except Exception as error:
        host.log(error)
        reason = f"compilebench itself failed while {host.current.name}: {describe(error)}"
        result = Result(case=case, status=Status.INCONCLUSIVE, reason=reason)
        finished = protocol.Finished(result, own_fault=True, out_of_disk=host.out_of_disk)
    if finished.result or not team or team.is_whole():
        host.send(finished)
    else:
        signal.pause()  # the loss of a rank is the cause, and is being reported
