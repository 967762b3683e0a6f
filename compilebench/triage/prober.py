"""Runs experiments on one case, each in a fresh process, several at a time and within a deadline."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from compilebench.records import protocol
from compilebench.records.case import Case
from compilebench.records.result import Result
from compilebench.sweep.case_process import CaseProcess
from compilebench.sweep.plan import Planned
from compilebench.sweep.resources import Demand, Placement
from compilebench.sweep.scheduler import Scheduler
from compilebench.sweep.session import Session

MOST_AT_ONCE = 4


class OutOfTimeError(Exception):
    pass


@dataclass(frozen=True)
class Trial:
    case: Case
    probe: protocol.Probe = field(default_factory=protocol.Probe)
    timed: bool = False  # and so on the stock toolchain

    def cut(self, **changes: Any) -> "Trial":
        return replace(self, probe=replace(self.probe, **changes))

    def configured(self, **changes: Any) -> "Trial":
        return replace(self, case=self.case.model_copy(update=changes))


@dataclass(frozen=True)
class TrialResult:
    trial: Trial
    result: Result
    process: CaseProcess  # which has ended


class Prober:
    def __init__(self, session: Session, planned: Planned, peak_bytes: int) -> None:
        self.deadline = float("inf")
        self.session = session
        self._entry, self._expected_bytes = planned.entry, planned.memory_bytes
        options = session.request.options.with_settings(cache="cold", export_profiler_trace=False, jobs=None)
        self._settings, limits = options.settings, session.limits(options.settings)
        self._root = session.server.scratch / "probes"
        shutil.rmtree(self._root, ignore_errors=True)
        self._root.mkdir()
        # A search splits its range by the number of trials that run at once, so that number is fixed.
        fitting = limits.memory_bytes // max(2 * peak_bytes, planned.memory_bytes)
        if (demand := self._demand(Trial(planned.case))).cards:
            fitting = min(fitting, limits.fitting_on_cards(demand))
        self.slots = 1 if planned.case.ddp else max(1, min(limits.cores, MOST_AT_ONCE, fitting))
        each = self._settings.memory_limit or limits.memory_bytes // self.slots
        self._limits = replace(limits, cores=self.slots, worker_memory_bytes=each)

    def one(self, trial: Trial) -> TrialResult:
        return self.every([trial])[0]

    def first(self, trials: Iterable[Trial], wanted: Callable[[TrialResult], bool]) -> TrialResult | None:
        return next(filter(wanted, self.every(trials, until=wanted)), None)

    def every(
        self, trials: Iterable[Trial], until: Callable[[TrialResult], bool] = lambda _: False
    ) -> list[TrialResult]:
        """In order, up to the first that `until` accepts. Later trials that have begun are stopped."""
        queued, done, ordered = list(trials), dict[int, TrialResult](), list[TrialResult]()
        with Scheduler[int, CaseProcess](
            self._limits, lambda at, placement: self._start(queued[at], placement), CaseProcess.wait
        ) as scheduler:
            for place, trial in enumerate(queued):
                scheduler.submit(place, self._demand(trial))
            while len(ordered) < len(queued) and not any(map(until, ordered[-1:])):
                if len(ordered) in done:
                    ordered.append(done[len(ordered)])
                elif time.monotonic() > self.deadline:
                    scheduler.cancel()
                    raise OutOfTimeError
                else:
                    for slot in self.session.step(scheduler):
                        done[slot.item] = TrialResult(queued[slot.item], slot.worker.result, slot.worker)
            scheduler.cancel()
        return ordered

    def _demand(self, trial: Trial) -> Demand:
        """The number of slots has allowed for the host's memory already."""
        demand = replace(self.session.demand(trial.case, self._expected_bytes), memory_bytes=0)
        return demand.with_whole_machine() if trial.timed else demand

    def _start(self, trial: Trial, placement: Placement) -> CaseProcess:
        folder = Path(tempfile.mkdtemp(dir=self._root))
        task = protocol.Measure(
            trial.case,
            self._entry,
            self._settings.model_copy(update={"accuracy": not trial.timed}),
            folder,
            cache=self._root / "cache",
            memory_limit=self._limits.worker_memory_bytes,
            unity_build=not trial.timed and not self._settings.stock_build,
            probe=trial.probe,
        )
        return self.session.start(task, folder / "log", placement)
