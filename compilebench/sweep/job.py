"""One attempt at one case, as the supervisor sees it."""

import contextlib
import os
import platform
import signal
import time
from collections.abc import Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import psutil

from compilebench.records import protocol
from compilebench.records.result import Result, Status
from compilebench.sweep.plan import Planned
from compilebench.sweep.relay import Relay
from compilebench.sweep.server import ForkServer, signal_task
from compilebench.system import disk, machine
from compilebench.system.redaction import Secrets
from compilebench.text import death

GRACE_S = 1.0  # between TERM and KILL
TICK_S = 0.2
LONGEST_TICK_S = 2.0  # a longer gap means that the supervisor itself was suspended
CENSUS_S = 1.0  # between searches for a case's children, each of which reads all of /proc
USABLE_MEMORY = 0.9


class Job:
    def __init__(
        self,
        planned: Planned,
        task: protocol.Measure,
        server: ForkServer,
        log: Path,
        disks: Sequence[disk.Disk],
    ) -> None:
        """Starts the case. `disks` are those that it writes to."""
        self.planned = planned
        self.phase = protocol.Phase("starting")
        self.active_s = 0.0
        self.rss = 0
        self.peak_rss = 0
        self.compiled_alone = True
        self.wants_quiet = False
        self.batched = False
        self.reached_compiler = False
        self.learned: Any = None
        self.finished: protocol.Finished | None = None
        self.hung_up = False
        self._known = Result(case=planned.case, status=Status.CRASH)
        self._server = server
        self._task = task
        self._disks = disks
        self._shortage: disk.DiskFullError | None = None
        self._clock = protocol.PausableClock(task.folder)
        self._paused_at: float | None = None
        self._condemned: tuple[Status, str, float] | None = None
        self._oom_kills = machine.oom_kills()
        output = task.folder / "output"
        self._relay = Relay(output, log)
        self._pid, self.connection = server.fork(task, output)
        self._process = psutil.Process(self._pid)
        self._children: list[psutil.Process] = []
        self._next_census = 0.0

    @property
    def paused(self) -> bool:
        return self._paused_at is not None

    @property
    def is_over(self) -> bool:
        overdue = self._condemned and time.monotonic() > self._condemned[2]
        return bool(self.finished or overdue or self._process.status() == psutil.STATUS_ZOMBIE)

    def receive(self) -> None:
        try:
            while not self.hung_up and self.connection.poll():
                match message := self.connection.recv():
                    case protocol.Phase():
                        self.phase = message
                        self.reached_compiler |= message == protocol.COMPILING
                    case protocol.Known(result):
                        self._known = result
                    case protocol.Learned(facts):
                        self.learned = facts
                    case protocol.Quiet(wanted):
                        self.wants_quiet = wanted
                    case protocol.Batched():
                        self.batched = True
                    case protocol.Finished():
                        self.finished = message
        except (EOFError, OSError):
            self.hung_up = True

    def watch_files(self) -> None:
        self._relay.advance()
        for each in self._disks:  # by the time that a case has failed, the space may be free again
            self._shortage = self._shortage or each.shortage()

    def require_disk(self, result: Result) -> None:
        """Raises if a full disk may have caused this result."""
        if result.status.is_failure:
            disk.require_room(self._disks)
            if self._shortage:
                raise self._shortage
            if self.finished and self.finished.out_of_disk:
                folders = " or ".join(str(each.folder) for each in self._disks)
                raise disk.DiskFullError(
                    f"{result.case.id} ran out of disk space, in {folders} or where its own code writes."
                    f" Free some space. It raised: {result.reason}"
                )

    def grant_quiet(self) -> None:
        with contextlib.suppress(OSError):
            self.connection.send(None)

    def pause(self) -> None:
        if not self.paused:
            signal_task(self._pid, signal.SIGSTOP)
            self._paused_at = time.monotonic()

    def resume(self) -> None:
        if self._paused_at is not None:
            self._clock.add_pause(time.monotonic() - self._paused_at)
            self._paused_at = None
            signal_task(self._pid, signal.SIGCONT)

    def enforce_limits(self, with_children: bool = True) -> None:
        limit, timeout = self._task.memory_limit, self._task.settings.timeout
        self._weigh(limit, with_children)
        if self.rss > limit:
            self._condemn(Status.OOM, f"it went over the memory limit of {limit / 2**30:.1f} GiB")
        elif self.active_s > timeout:
            self._condemn(Status.TIMEOUT, f"it ran past the timeout of {timeout:g} s")

    def _weigh(self, limit: int, with_children: bool) -> None:
        with contextlib.suppress(psutil.Error):
            if with_children and self.active_s >= self._next_census:
                self._children = self._process.children(recursive=True)
                self._next_census = self.active_s + CENSUS_S
            family = [self._process, *(child for child in self._children if child.is_running())]
            rss = sum(process.memory_info().rss for process in family)
            if rss > limit and len(family) > 1 and psutil.LINUX:
                # Forked children share most of their pages. Counting those once is too slow to do always.
                shares = sum(process.memory_full_info().pss for process in family)
                rss = max(shares, self._process.memory_info().rss)
            self.rss, self.peak_rss = rss, max(self.peak_rss, rss)

    def _condemn(self, status: Status, why: str) -> None:
        """Have the case write its stack to its log, and ask it to end."""
        if not self._condemned:
            grace = GRACE_S if status is Status.TIMEOUT else 0
            self._condemned = status, f"{why} while {self.phase.name}", time.monotonic() + grace
            if grace:
                os.kill(self._pid, signal.SIGUSR1)
                time.sleep(0.05)
                signal_task(self._pid, signal.SIGTERM)

    def abandon(self) -> None:
        """For an interrupted sweep, whose server may be gone or in the middle of an answer."""
        signal_task(self._pid, signal.SIGKILL)
        with contextlib.suppress(OSError):
            self._relay.finish()

    def end(self) -> Result:
        """The result has no secret in it."""
        try:
            code = self._server.end(self._pid)
        finally:
            self._relay.finish()
        self.receive()
        self.connection.close()
        if self.finished:
            result = self.finished.result
        else:
            status, reason = self._condemned[:2] if self._condemned else self._cause_of_death(code)
            result = self._known.model_copy(update={"status": status, "reason": reason})
        seen = {"elapsed_s": self.active_s, "peak_rss_bytes": self.peak_rss or None, "batched": self.batched}
        return Secrets().redact_record(result.model_copy(update={**seen, "host": platform.node()}))

    def _cause_of_death(self, code: int) -> tuple[Status, str]:
        if code == -signal.SIGKILL and machine.oom_kills() > self._oom_kills:
            return Status.OOM, f"the kernel killed it for memory while {self.phase.name}"
        return Status.CRASH, f"the process {death(code)} while {self.phase.name}"


def tick(jobs: list[Job]) -> None:
    """Wait a moment for any of them to speak, and charge the time to those that are running."""
    started = time.monotonic()
    # A paused job may have been stopped in the middle of a message, so it is not listened to.
    running = [job for job in jobs if not job.paused]
    listening = [job.connection for job in running if not job.hung_up]
    wait(listening, TICK_S if len(listening) == len(running) else TICK_S / 10)
    elapsed = min(time.monotonic() - started, LONGEST_TICK_S)
    for job in running:
        job.active_s += elapsed
        if job.phase == protocol.COMPILING and len(running) > 1:
            job.compiled_alone = False
        job.receive()
        if not job.wants_quiet:
            job.watch_files()
