"""Takes each case of a sweep through its attempts, with the folders and the cache that each one needs."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Generator
from pathlib import Path

from compilebench.records import protocol
from compilebench.records.case import Case
from compilebench.records.result import Result
from compilebench.runs.folder import Run
from compilebench.sweep.attempts import Attempts, Cache
from compilebench.sweep.budget import Budget
from compilebench.sweep.case_process import CaseProcess
from compilebench.sweep.coverage.tracker import Recording, Tracker
from compilebench.sweep.kept_cache import ModelCache
from compilebench.sweep.plan import Planned
from compilebench.sweep.relay import Relay
from compilebench.sweep.resources import Placement
from compilebench.sweep.scheduler import Scheduler
from compilebench.sweep.session import Session
from compilebench.sweep.turns import Turns
from compilebench.system import disk
from compilebench.system.files import digest

TRACES = "traces"  # their folder, within a case's private one
BUILD_POOL = "build pool"


class Supervisor:
    def __init__(
        self,
        session: Session,
        run: Run,
        todo: list[Planned],
        kept_cache: Path | None,
        tracker: Tracker | None = None,
        turns: Turns | None = None,
        budget: Budget | None = None,
    ) -> None:
        """The cases start in the order of `todo`, as far as they fit, unless a `budget` chooses."""
        self._budget = budget
        self._tracker = tracker
        self._turns = turns
        self._repeats = turns.repeats(len(todo)) if turns and not kept_cache else 0
        self._recordings: defaultdict[str, list[Recording]] = defaultdict(list)
        self._code: defaultdict[str, dict[str | None, str]] = defaultdict(dict)  # of each attempt, by digest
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
        for planned in () if budget else todo:
            self.scheduler.submit(planned, session.demand_of(planned))

    @property
    def own_fault(self) -> bool:
        """Whether compilebench itself failed on some case, other than because of a damaged cache."""
        return bool(self._faulted)

    def results(self) -> Generator[Result | None, None, None]:
        """Each result as it comes, and None after each of the scheduler's steps."""
        try:
            with self.scheduler:
                while self._has_work():
                    for slot in self._session.step(self.scheduler):
                        if (result := self._conclude(slot.worker)) is None:
                            if self._budget:
                                self._budget.attempted(slot.worker.result)
                            self.scheduler.submit(slot.item, slot.demand, first=True)
                        else:
                            if self._budget:
                                self._budget.ended(result)
                            yield result
                    yield None
        finally:
            for cache in self._caches.values():
                cache.release()

    def _has_work(self) -> bool:
        if self._budget and self._budget.is_over:
            self.scheduler.cancel()
        elif self._budget and self.scheduler.has_room and (planned := self._budget.next()):
            self.scheduler.submit(planned, self._session.demand_of(planned))
        return self.scheduler.is_busy

    def _start(self, planned: Planned, placement: Placement) -> CaseProcess:
        case, settings = planned.case, self._settings.of(planned.entry)
        if case.id not in self._attempts:
            if self._kept_cache:
                self._caches[case.id] = ModelCache(self._kept_cache, case)
            is_empty = case.id in self._caches and self._caches[case.id].was_empty
            avoids_kept = bool(self._tracker and not self._tracker.may_use_kept_cache(case))
            self._attempts[case.id] = Attempts(settings, is_empty, avoids_kept, self._repeats)
        attempts = self._attempts[case.id]
        if self._turns:
            self._turns.wait(case.id, attempts.next.is_repeat)
        folder, shared = self._folder(case.id), self._folder(case.eager_side)
        if not (attempts.is_warm or attempts.next.is_repeat):
            shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)
        # Under --coverage nothing is shared, since each case must execute all its own work.
        if self._sharers[case.eager_side] > 1 and not self._tracker:
            shared.mkdir(exist_ok=True)
        task = protocol.Measure(
            case,
            planned.entry,
            settings,
            folder,
            cache=self._kept_folder(case, attempts.next.cache) or folder / "cache",
            memory_limit=self._limits.worker_memory_bytes,
            unity_build=attempts.next.unity_build,
            build_pool=self._folder(BUILD_POOL) if self._session.pools_builds(planned) else None,
            is_warm_start=attempts.is_warm,
            is_repeat=attempts.next.is_repeat,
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
        self._code[case.id][result.code_digest] = process.code
        if self._tracker:
            result = result.model_copy(update={"compile_time": None})  # recording slows a compile
            executed = process.finished.executed if process.finished else None
            is_cold = attempts.next.cache is Cache.EMPTY
            self._recordings[case.id].append(Recording(executed, is_cold))
            is_first = len(self._recordings[case.id]) == 1 and not is_cold
            if is_first and result and executed and self._tracker.has_missed_edit(case, executed):
                self._attempts[case.id] = Attempts(process.task.settings, avoids_kept=True)
                return None
        if result.compile_time:
            kind = "keep" if attempts.next.cache is Cache.KEPT else "cold"
            labelled = result.compile_time.model_copy(update={"cache": kind, "alone": process.compiled_alone})
            result = result.model_copy(update={"compile_time": labelled})
        if (final := attempts.record(result)) is None:
            return None
        del self._attempts[case.id]
        self._run.write_code(case, self._code.pop(case.id).get(final.code_digest, ""))
        if self._tracker:
            self._tracker.add(final, self._recordings.pop(case.id))
        shutil.rmtree(process.task.folder, ignore_errors=True)
        self._sharers[case.eager_side] -= 1
        if not self._sharers[case.eager_side]:
            shutil.rmtree(self._folder(case.eager_side), ignore_errors=True)
        if cache := self._caches.pop(case.id, None):
            if attempts.replaces_cache:
                cache.mend()
                self._faulted.discard(case.id)
            elif self._tracker and attempts.avoids_kept and final:
                (cache.mend if self._tracker.edit.may_change_builds else cache.extend)()
            cache.release()
        return final
