"""The context of a case that a supervisor runs: it reports to that, and keeps within its limits."""

import contextlib
import errno
import resource
import sys
import threading
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection

import psutil

from compilebench.records import protocol
from compilebench.records.result import Result, Status
from compilebench.system.files import digest
from compilebench.text import one_line
from compilebench.worker.compile import backends, cache_keys
from compilebench.worker.context import WorkerContext
from compilebench.worker.perf import openmp
from compilebench.worker.shared_files import KeptFiles, SharedFiles


class SupervisedContext(WorkerContext):
    def __init__(self, task: protocol.Measure, supervisor: Connection) -> None:
        self._supervisor = supervisor
        self._sending = threading.Lock()
        self._case = task.case
        self._clock = protocol.PausableClock(task.folder)
        self._limit = task.memory_limit // (task.case.ddp or 1)
        is_kept = task.settings.cache == "keep"
        self.graph_cache_tag = cache_keys.GraphCacheTag(task.cache, task.case.id) if is_kept else None
        self.out_of_disk = False
        self.shared = references = SharedFiles(None if task.case.ddp else task.shared)  # ranks make every run
        if is_kept and not task.case.ddp:
            folder = task.cache / "references" / digest(task.case.eager_side.encode())[:16]
            references = KeptFiles(folder, cache_keys.eager_code, self.shared)
        super().__init__(task.broken, references)
        self._first_unity_build = threading.Lock()
        self._inherited = psutil.Process().memory_info().rss
        self._eager_peak = 0
        self._started = self._clock()
        self._no_spin = openmp.NoSpin()
        self._no_spin.begin()

    def send(self, message: object) -> None:
        with self._sending:
            self._supervisor.send(message)

    def lose_rank(self, result: Result) -> None:
        reason = result.reason + (f" while {self.phase}" if result.status is Status.CRASH else "")
        self.send(protocol.Finished(result.model_copy(update={"reason": one_line(reason)})))

    def enter(self, phase: str) -> None:
        super().enter(phase)
        print(f"[compilebench {self._clock() - self._started:7.2f} s] {phase}", file=sys.stderr)
        self.send(protocol.Phase(phase))

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        self.send(protocol.Quiet(wanted=True))
        self._supervisor.recv()
        self._no_spin.end()
        try:
            yield
        finally:
            self._no_spin.begin()
            self.send(protocol.Quiet(wanted=False))

    def start_compiling(self, so_far: Result) -> None:
        # What another backend reads, apart from its modules, is not known.
        if self.graph_cache_tag and not so_far.as_written and backends.is_torchs(self._case.backend):
            self.graph_cache_tag.reuse()
        self.send(protocol.Known(so_far))
        super().start_compiling(so_far)

    def note_unity_build(self) -> None:
        if self._first_unity_build.acquire(blocking=False):
            self.send(protocol.Notice.USED_UNITY_BUILD)

    def clock(self) -> float:
        return self._clock()

    def fits(self, weights: int, growth: float) -> bool:
        if not self._eager_peak:  # a later peak would include the first reference, and the compiler
            unit = 1 if sys.platform == "darwin" else 1024
            self._eager_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
        fixed = self._inherited + weights
        return fixed + growth * max(0, self._eager_peak - fixed) < self._limit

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
