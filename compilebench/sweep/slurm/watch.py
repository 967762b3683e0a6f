"""Keeps a job in Slurm's queue for each shard, and gathers results into the run as they come."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from compilebench.records.options import Cluster, Options
from compilebench.runs import folder, merging
from compilebench.runs.folder import Run
from compilebench.runs.spreadsheets import export
from compilebench.sweep.slurm.job import Assignment, ending_in, results_in, starts_in
from compilebench.sweep.slurm.queue import ENDED, IMPOSSIBLE, Queue, SlurmError
from compilebench.views import terminal

JOBS = "slurm"  # their folder, within the run's
MOST_SUBMISSIONS = 3
POLL_S = 1.0, 30.0  # at first, and at most
POLL_SHARE = 0.02  # of the time so far


@dataclass
class Shard:
    name: str
    cases: list[str]
    submissions: int = 0
    job: str = ""
    folder: Path = Path()
    state: tuple[str, str] | None = None


class Watch:
    def __init__(
        self, run: Run, queue: Queue, cluster: Cluster, options: Options, say: Callable[..., None]
    ) -> None:
        """`options` are those that the jobs get."""
        self.run = run
        self.own_fault = False
        self.refusals: list[str] = []
        self.gathered = 0
        self._failures = 0
        self._queue = queue
        self._cluster = cluster
        self._options = options
        self._print = say
        self._answering = True

    def follow(self, shards: list[Shard], max_failures: int | None) -> None:
        began, self._failures = time.monotonic(), 0
        for shard in shards:
            self._submit(shard)
        while shards and not (max_failures and self._failures >= max_failures):
            time.sleep(min(max(POLL_S[0], POLL_SHARE * (time.monotonic() - began)), POLL_S[1]))
            states = self._states()  # before the results, so that an ended job has written all of its own
            self._gather([shard.folder for shard in shards])
            if states is not None:
                shards = [shard for shard in shards if self._goes_on(shard, states.get(shard.job))]

    def settle(self) -> None:
        """End the run's jobs, whoever submitted them, and keep what they finished."""
        self.run = folder.read(self.run.path)  # Ctrl-C may have come in the middle of gathering
        jobs = self._jobs()
        try:
            self._queue.cancel()
        finally:
            self._gather(jobs)
        for job in jobs:
            _clear(job)

    def _jobs(self) -> list[Path]:
        return sorted((self.run.path / JOBS).resolve().glob("job-*"))

    def _left(self, shard: Shard) -> tuple[str, ...]:
        return tuple(case for case in shard.cases if case not in self.run.finished)

    def _submit(self, shard: Shard) -> None:
        manifest, left = self.run.manifest, self._left(shard)
        last = max((int(job.name.removeprefix("job-")) for job in self._jobs()), default=0)
        shard.folder = (self.run.path / JOBS / f"job-{last + 1}").resolve()
        assignment = Assignment(
            shard.folder,
            self._options.narrowed(left),
            manifest.directory,
            manifest.sources,
            merging.software(manifest.environment),
        )
        shard.job = self._queue.submit(assignment, shard.folder, self._cluster)
        shard.submissions, shard.state = shard.submissions + 1, None
        self._say(shard, f"submitted with {len(left)} to run; its log is in {shard.folder}")

    def _states(self) -> dict[str, tuple[str, str]] | None:
        """None while the controller is away. Jobs outlive that."""
        try:
            states = self._queue.states()
        except SlurmError as error:
            if self._answering:
                self._print(f"Waiting for Slurm: {error}")
            states = None
        self._answering = states is not None
        return states

    def _goes_on(self, shard: Shard, state: tuple[str, str] | None) -> bool:
        if state and state[1] in IMPOSSIBLE:
            self._refuse(shard, f"the partition cannot give a job these CPUs, GPUs and minutes {state[1]}.")
            return False
        if state and state[0] not in ENDED:
            if state != shard.state and state[0] != "COMPLETING":
                self._say(shard, " ".join([state[0].lower(), state[1]]).removesuffix(" (None)"))
            shard.state = state
            return True
        ending = ending_in(shard.folder)
        _clear(shard.folder)
        if ending:
            self.own_fault |= ending.own_fault
            if ending.refusal:
                self._refuse(shard, ending.refusal)
        return not ending and bool(self._left(shard)) and self._replace(shard, state[0] if state else "gone")

    def _refuse(self, shard: Shard, why: str) -> None:
        self.refusals.append(why)
        self._say(shard, f"stopped: {why}")

    def _replace(self, shard: Shard, state: str) -> bool:
        self._say(shard, f"lost ({state}); its log is in {shard.folder}")
        if shard.submissions == MOST_SUBMISSIONS:
            self._say(shard, f"given up after {MOST_SUBMISSIONS} jobs")
            return False
        try:
            self._submit(shard)
        except SlurmError as error:
            self._say(shard, f"given up: {error}")
            return False
        return True

    def _gather(self, jobs: list[Path]) -> None:
        before = self.gathered
        for source, results in (found for job in jobs for found in results_in(job)):
            if new := [result for result in results if result.case.id not in self.run.finished]:
                count, total = len(self.run.finished), len(self.run.manifest.cases)
                self.run = merging.absorb(self.run, source, new)
                self.gathered += len(new)
                self._failures += sum(result.status.is_failure for result in new)
                for number, result in enumerate(new, count + 1):
                    self._print(f"[{number}/{total}] ", terminal.case_line(result, self.run))
        if self.gathered > before:
            export(self.run)

    def _say(self, shard: Shard, text: str) -> None:
        self._print(f"Shard {shard.name}, job {shard.job}: {text}")


def _clear(job: Path) -> None:
    """The run has the results by now."""
    for start in starts_in(job):
        shutil.rmtree(start, ignore_errors=True)
