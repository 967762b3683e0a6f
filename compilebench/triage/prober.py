"""Runs experiments on one case, each in a fresh process, several at a time and within a deadline."""

import itertools
import shutil
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from compilebench.records import protocol
from compilebench.records.case import Case
from compilebench.records.options import Settings
from compilebench.records.result import Result
from compilebench.sweep.job import USABLE_MEMORY, Job, tick
from compilebench.sweep.plan import Planned
from compilebench.sweep.server import ForkServer
from compilebench.system import disk, machine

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
class Outcome:
    trial: Trial
    result: Result
    learned: Any
    reached_compiler: bool
    log: Path


class Prober:
    def __init__(self, server: ForkServer, planned: Planned, settings: Settings, peak_bytes: int) -> None:
        self.deadline = float("inf")
        self.broken = server.broken
        self._server = server
        self._planned = planned
        self._settings = settings.model_copy(update={"cache": "cold", "export_profiler_trace": False})
        self._numbers = itertools.count()
        self._root = server.scratch / "probes"
        shutil.rmtree(self._root, ignore_errors=True)
        memory = int(USABLE_MEMORY * machine.free_memory())
        fitting = memory // max(2 * peak_bytes, planned.memory_bytes)
        is_alone = planned.case.device != "cpu" or planned.case.ddp
        self.slots = 1 if is_alone else max(1, min(machine.cores(), MOST_AT_ONCE, fitting))
        self._memory_limit = settings.memory_limit or memory // self.slots

    def one(self, trial: Trial) -> Outcome:
        return self.every([trial])[0]

    def every(self, trials: Iterable[Trial]) -> list[Outcome]:
        return list(self._outcomes(trials))

    def first(self, trials: Iterable[Trial], wanted: Callable[[Outcome], bool]) -> Outcome | None:
        """In the order given. Later trials that have begun are stopped."""
        with closing(self._outcomes(trials)) as outcomes:
            return next(filter(wanted, outcomes), None)

    def _outcomes(self, trials: Iterable[Trial]) -> Generator[Outcome, None, None]:
        waiting = deque(enumerate(trials))
        count, running = len(waiting), dict[Job, tuple[int, Trial, Path]]()
        done: dict[int, Outcome] = {}
        try:
            for place in range(count):
                while place not in done:
                    if time.monotonic() > self.deadline:
                        raise OutOfTimeError
                    while waiting and len(running) < (1 if waiting[0][1].timed else self.slots):
                        number, trial = waiting.popleft()
                        folder = self._root / str(next(self._numbers))
                        running[self._start(trial, folder)] = number, trial, folder
                    tick(list(running))
                    for job in list(running):
                        if job.wants_quiet:
                            job.wants_quiet = False
                            job.grant_quiet()
                        job.enforce_limits()
                        if job.is_over:
                            number, trial, folder = running.pop(job)
                            job.require_disk(result := job.end())
                            done[number] = Outcome(
                                trial, result, job.learned, job.reached_compiler, folder / "log"
                            )
                yield done.pop(place)
        except KeyboardInterrupt:
            for job in running:
                job.abandon()
            running.clear()
            raise
        finally:
            for job in running:
                job.end()

    def _start(self, trial: Trial, folder: Path) -> Job:
        folder.mkdir(parents=True)
        task = protocol.Measure(
            trial.case,
            self._planned.entry,
            self._settings.model_copy(update={"accuracy": not trial.timed}),
            may_batch=not trial.timed and not self._settings.stock_build,
            is_warm_start=False,
            cache=self._root / "cache",
            shared=None,
            traces=folder / "trace",
            folder=folder,
            memory_limit=self._memory_limit,
            broken=self._server.broken,
            probe=trial.probe,
        )
        return Job(
            replace(self._planned, case=trial.case), task, self._server, folder / "log", [disk.temporary()]
        )
