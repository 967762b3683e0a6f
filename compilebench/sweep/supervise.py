"""Runs cases side by side, gives the machine to whichever is being timed, and ends every one in a result."""

from collections import deque
from collections.abc import Generator
from itertools import islice
from pathlib import Path

from compilebench.records import protocol
from compilebench.records.case import Case
from compilebench.records.options import Settings
from compilebench.records.result import Result
from compilebench.runs.folder import Run
from compilebench.sweep.attempts import Attempts, Cache
from compilebench.sweep.job import USABLE_MEMORY, Job, tick
from compilebench.sweep.kept_cache import ModelCache
from compilebench.sweep.plan import Planned
from compilebench.sweep.relay import Relay
from compilebench.sweep.scratch import Scratch
from compilebench.sweep.server import ForkServer
from compilebench.system import disk, machine

TRACES = "traces"  # their folder, within a case's private one
LOOK_AHEAD = 100  # cases, for one that fits beside those that are running


class Supervisor:
    def __init__(
        self, server: ForkServer, run: Run, todo: list[Planned], settings: Settings, kept_cache: Path | None
    ) -> None:
        self.jobs: list[Job] = []
        self._faulted: set[str] = set()
        self._server = server
        self._run = run
        self._settings = settings
        self._kept_cache = kept_cache
        cores = run.manifest.environment.cores
        self._slots = min(settings.jobs or cores, cores)
        self._memory = int(USABLE_MEMORY * machine.free_memory())
        self._memory_limit = settings.memory_limit or self._memory
        self._queue = deque(sorted(todo, key=lambda planned: -planned.cost_s))
        self._scratch = Scratch(server.scratch, (planned.case for planned in todo))
        self._disks = [disk.temporary(), *([disk.of_cache(kept_cache)] if kept_cache else [])]
        self._attempts: dict[str, Attempts] = {}
        self._caches: dict[str, ModelCache] = {}
        self._must_be_alone: set[str] = set()
        self._timed: Job | None = None

    @property
    def own_fault(self) -> bool:
        """Whether compilebench itself failed on some case, other than because of a damaged cache."""
        return bool(self._faulted)

    @property
    def is_timing(self) -> bool:
        return self._timed is not None

    def results(self) -> Generator[Result | None, None, None]:
        """Each result as it comes, and None on each tick between."""
        try:
            while self._queue or self.jobs:
                self._start_what_fits()
                tick(self.jobs)
                self._enforce_limits()
                for job in [job for job in self.jobs if job.is_over]:
                    if (result := self._conclude(job)) is not None:
                        yield result
                self._hand_over_the_machine()
                yield None
        finally:
            for job in self.jobs:
                job.abandon()
            for cache in self._caches.values():
                cache.release()

    def _start_what_fits(self) -> None:
        while len(self.jobs) < self._slots and not self._timed:
            if not (planned := next(filter(self._has_room, islice(self._queue, LOOK_AHEAD)), None)):
                return
            self._queue.remove(planned)
            log = self._run.log(planned.case)
            self.jobs.append(Job(planned, self._task(planned), self._server, log, self._disks))

    def _task(self, planned: Planned) -> protocol.Measure:
        case = planned.case
        if case.id not in self._attempts:
            if self._kept_cache:
                self._caches[case.id] = ModelCache(self._kept_cache, case)
            is_empty = case.id in self._caches and self._caches[case.id].was_empty
            self._attempts[case.id] = Attempts(self._settings, is_empty)
        attempts = self._attempts[case.id]
        folder = self._scratch.private(case, emptied=not attempts.is_warm)
        return protocol.Measure(
            case,
            planned.entry,
            self._settings,
            attempts.may_batch,
            attempts.is_warm,
            cache=self._kept_folder(case, attempts.way.cache) or folder / "cache",
            shared=self._scratch.shared(case),
            traces=folder / TRACES / self._run.traces(case).name,
            folder=folder,
            memory_limit=self._memory_limit,
            broken=self._server.broken,
        )

    def _kept_folder(self, case: Case, which: Cache) -> Path | None:
        if not (cache := self._caches.get(case.id)):
            return None
        if which is Cache.EMPTY:
            return cache.start_replacement()
        return cache.kept if which is Cache.KEPT else cache.replacement

    def _has_room(self, planned: Planned) -> bool:
        if not self.jobs:
            return True
        if self._must_be_alone & {planned.case.id, *(job.planned.case.id for job in self.jobs)}:
            return False
        if planned.case.ddp or any(job.planned.case.ddp for job in self.jobs):  # its ranks take every device
            return False
        if _accelerator(planned) and _accelerator(planned) in (
            _accelerator(job.planned) for job in self.jobs
        ):
            return False
        taken = sum(max(job.rss, job.planned.memory_bytes) for job in self.jobs)
        return taken + planned.memory_bytes <= self._memory

    def _enforce_limits(self) -> None:
        for job in self.jobs:
            if not job.paused:
                job.enforce_limits(with_children=not self._timed)
        # Together they may exhaust the machine though neither would alone, and that is no case's fault.
        if len(self.jobs) > 1 and sum(job.rss for job in self.jobs) > self._memory:
            largest = max(self.jobs, key=lambda job: job.rss)
            if largest.rss <= self._memory_limit and not largest.finished:
                self._remove(largest)
                self._must_be_alone.add(largest.planned.case.id)
                self._queue.append(largest.planned)

    def _hand_over_the_machine(self) -> None:
        if self._timed and self._timed.wants_quiet:
            return
        self._timed = next((job for job in self.jobs if job.wants_quiet), None)
        for job in self.jobs:
            if self._timed and job is not self._timed:
                job.pause()
            else:
                job.resume()
        if self._timed:
            self._timed.grant_quiet()

    def _remove(self, job: Job) -> Result:
        self.jobs.remove(job)
        if self._timed is job:
            self._timed = None
        return job.end()

    def _conclude(self, job: Job) -> Result | None:
        """The case's result, or None if it goes back in the queue for another attempt."""
        result, case = self._remove(job), job.planned.case
        job.require_disk(result)
        self._pass_on_traces(case)
        attempts = self._attempts[case.id]
        if job.finished and job.finished.own_fault:
            self._faulted.add(case.id)
        if result.compile_time:
            labels = {
                "cache": "keep" if attempts.way.cache is Cache.KEPT else "cold",
                "alone": job.compiled_alone,
            }
            result = result.model_copy(update={"compile_time": result.compile_time.model_copy(update=labels)})
        final = attempts.record(result)
        if final is None:
            self._queue.appendleft(job.planned)
            return None
        del self._attempts[case.id]
        self._scratch.release(case)
        if cache := self._caches.pop(case.id, None):
            if attempts.replaces_cache:
                cache.mend()
                self._faulted.discard(case.id)
            cache.release()
        return final

    def _pass_on_traces(self, case: Case) -> None:
        for file in list((self._scratch.private(case, emptied=False) / TRACES).glob("*")):
            target = self._run.traces(case).with_name(file.name)
            target.unlink(missing_ok=True)
            Relay(file, target).finish()


def _accelerator(planned: Planned) -> str | None:
    kind, _, index = planned.case.device.partition(":")
    return None if kind == "cpu" else f"{kind}:{index or 0}"
