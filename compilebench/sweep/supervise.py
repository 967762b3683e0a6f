"""Takes each case of a sweep through its attempts, with the folders and the cache that each one needs."""

import shutil
from collections import Counter
from collections.abc import Generator
from pathlib import Path

from compilebench.records import protocol
from compilebench.records.case import Case
from compilebench.records.result import Result
from compilebench.runs.folder import Run
from compilebench.sweep.attempts import Attempts, Cache
from compilebench.sweep.case_process import CaseProcess
from compilebench.sweep.kept_cache import ModelCache
from compilebench.sweep.plan import Planned
from compilebench.sweep.relay import Relay
from compilebench.sweep.resources import Placement
from compilebench.sweep.scheduler import Scheduler
from compilebench.sweep.session import Session
from compilebench.system import disk
from compilebench.system.files import digest

TRACES = "traces"  # their folder, within a case's private one


class Supervisor:
    def __init__(self, session: Session, run: Run, todo: list[Planned], kept_cache: Path | None) -> None:
        self._session = session
        self._run = run
        self._kept_cache = kept_cache
        self._settings = session.request.options.settings
        self._limits = session.limits(self._settings)
        # Cases with the same model and references share a folder. This counts those that have yet to end.
        self._sharers = Counter(planned.case.eager_side for planned in todo)
        self._attempts: dict[str, Attempts] = {}
        self._caches: dict[str, ModelCache] = {}
        self._faulted: set[str] = set()
        self.scheduler = Scheduler(self._limits, self._start, CaseProcess.wait)
        for planned in sorted(todo, key=lambda planned: -planned.cost_s):
            self.scheduler.submit(planned, session.demand(planned.case, planned.memory_bytes))

    @property
    def own_fault(self) -> bool:
        """Whether compilebench itself failed on some case, other than because of a damaged cache."""
        return bool(self._faulted)

    def results(self) -> Generator[Result | None, None, None]:
        """Each result as it comes, and None after each of the scheduler's steps."""
        try:
            with self.scheduler:
                while self.scheduler.is_busy:
                    for slot in self._session.step(self.scheduler):
                        if (result := self._conclude(slot.worker)) is None:
                            self.scheduler.submit(slot.item, slot.demand, first=True)
                        else:
                            yield result
                    yield None
        finally:
            for cache in self._caches.values():
                cache.release()

    def _start(self, planned: Planned, placement: Placement) -> CaseProcess:
        case = planned.case
        if case.id not in self._attempts:
            if self._kept_cache:
                self._caches[case.id] = ModelCache(self._kept_cache, case)
            is_empty = case.id in self._caches and self._caches[case.id].was_empty
            self._attempts[case.id] = Attempts(self._settings, is_empty)
        attempts = self._attempts[case.id]
        folder, shared = self._folder(case.id), self._folder(case.eager_side)
        if not attempts.is_warm:
            shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)
        if self._sharers[case.eager_side] > 1:
            shared.mkdir(exist_ok=True)
        task = protocol.Measure(
            case,
            planned.entry,
            self._settings,
            folder,
            cache=self._kept_folder(case, attempts.next.cache) or folder / "cache",
            memory_limit=self._limits.worker_memory_bytes,
            unity_build=attempts.next.unity_build,
            is_warm_start=attempts.is_warm,
            shared=shared if shared.exists() else None,
            traces=folder / TRACES / self._run.traces(case).name,
        )
        disks = [disk.of_cache(self._kept_cache)] if self._kept_cache else []
        return self._session.start(task, self._run.log(case), placement, *disks)

    def _folder(self, key: str) -> Path:
        return self._session.server.scratch / digest(key.encode())[:16]

    def _kept_folder(self, case: Case, which: Cache) -> Path | None:
        if not (cache := self._caches.get(case.id)):
            return None
        if which is Cache.EMPTY:
            return cache.start_replacement()
        return cache.kept if which is Cache.KEPT else cache.replacement

    def _conclude(self, process: CaseProcess) -> Result | None:
        """The case's result, or None if it needs another attempt."""
        result, case = process.result, process.task.case
        for file in list((process.task.folder / TRACES).glob("*")):
            target = self._run.traces(case).with_name(file.name)
            target.unlink(missing_ok=True)
            Relay(file, target, process.task.folder).finish()
        attempts = self._attempts[case.id]
        if process.finished and process.finished.own_fault:
            self._faulted.add(case.id)
        if result.compile_time:
            kind = "keep" if attempts.next.cache is Cache.KEPT else "cold"
            labelled = result.compile_time.model_copy(update={"cache": kind, "alone": process.compiled_alone})
            result = result.model_copy(update={"compile_time": labelled})
        if (final := attempts.record(result)) is None:
            return None
        del self._attempts[case.id]
        shutil.rmtree(process.task.folder, ignore_errors=True)
        self._sharers[case.eager_side] -= 1
        if not self._sharers[case.eager_side]:
            shutil.rmtree(self._folder(case.eager_side), ignore_errors=True)
        if cache := self._caches.pop(case.id, None):
            if attempts.replaces_cache:
                cache.mend()
                self._faulted.discard(case.id)
            cache.release()
        return final
