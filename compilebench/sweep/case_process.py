"""The process that makes one attempt at one case. It is the scheduler's `Worker`."""

import contextlib
import math
import os
import platform
import signal
import time
from collections.abc import Sequence
from multiprocessing import connection
from pathlib import Path
from typing import Any

import psutil

from compilebench.records import protocol
from compilebench.records.result import Result, Status
from compilebench.sweep.relay import Relay
from compilebench.sweep.server import ForkServer, signal_task
from compilebench.system import disk, machine
from compilebench.system.redaction import Secrets
from compilebench.text import death

GRACE_S = 1.0  # between TERM and KILL
WAIT_S = 0.2
FIND_CHILDREN_S = 1.0  # between searches for a case's children, each of which reads all of /proc


class CaseProcess:
    def __init__(self, task: protocol.Measure, server: ForkServer, log: Path, disks: list[disk.Disk]) -> None:
        """Starts the case. `disks` are those that it writes to."""
        self.task = task
        self.log = log
        self.result = Result(case=task.case, status=Status.CRASH)  # what is known so far, until `end`
        self.finished: protocol.Finished | None = None
        self.learned: Any = None
        self.wants_quiet = False
        self.reached_compiler = False
        self.reached_inductor = False
        self.compiled_alone = True
        self._phase = protocol.Phase("starting")
        self._used_unity_build = False
        self._hung_up = False
        self._server = server
        self._disks = disks
        self._shortage: disk.DiskFullError | None = None
        self._clock = protocol.PausableClock(task.folder)
        self._paused_at = 0.0
        self._stopped: dict[str, Any] = {}  # the status and the reason, if the scheduler has stopped it
        self._kill_at = math.inf
        self._oom_kills = machine.oom_kills()
        self._relay = Relay(task.folder / "output", log, task.folder)
        self._pid, self._connection = server.fork(task, task.folder / "output")
        self._process = psutil.Process(self._pid)
        self._children: list[psutil.Process] = []
        self._find_children_at = 0.0
        self._rss = self._peak_rss = 0

    @staticmethod
    def wait(processes: Sequence["CaseProcess"]) -> None:
        """Wait a moment for any of them to speak. One that has hung up is about to end."""
        listening = [process._connection for process in processes if not process._hung_up]
        connection.wait(listening, WAIT_S if len(listening) == len(processes) else WAIT_S / 10)

    def poll(self, alone: bool) -> None:
        self.compiled_alone &= alone or self._phase != protocol.COMPILING
        self._receive()
        if not self.wants_quiet:
            self._relay.advance()
            for each in self._disks:  # by the time that a case has failed, the space may be free again
                self._shortage = self._shortage or each.shortage()

    def _receive(self) -> None:
        try:
            while not self._hung_up and self._connection.poll():
                match message := self._connection.recv():
                    case protocol.Phase():
                        self._phase = message
                        self.reached_compiler |= message == protocol.COMPILING
                    case protocol.Known(result):
                        self.result = result
                    case protocol.Learned(facts):
                        self.learned = facts
                    case protocol.Quiet(wanted):
                        self.wants_quiet = wanted
                    case protocol.Notice.USED_UNITY_BUILD:
                        self._used_unity_build = True
                    case protocol.Notice.REACHED_INDUCTOR:
                        self.reached_inductor = True
                    case protocol.Finished():
                        self.finished = message
        except (EOFError, OSError):
            self._hung_up = True

    def memory_bytes(self, find_children: bool) -> int:
        with contextlib.suppress(psutil.Error):
            if find_children and time.monotonic() >= self._find_children_at:
                self._children = self._process.children(recursive=True)
                self._find_children_at = time.monotonic() + FIND_CHILDREN_S
            family = [self._process, *(child for child in self._children if child.is_running())]
            rss = sum(process.memory_info().rss for process in family)
            if rss > self.task.memory_limit and len(family) > 1 and psutil.LINUX:
                # Forked children share most of their pages. Counting those once is too slow to do always.
                shares = sum(process.memory_full_info().pss for process in family)
                rss = max(shares, self._process.memory_info().rss)
            self._rss, self._peak_rss = rss, max(self._peak_rss, rss)
        return self._rss

    @property
    def needs_toolchain(self) -> bool:
        """Its backend has called Inductor before Inductor's toolchain was prepared."""
        return self.reached_inductor and self.task.case.device not in self._server.prepared_devices

    def is_over(self) -> bool:
        is_done = self.finished or self.needs_toolchain or time.monotonic() > self._kill_at
        return bool(is_done) or self._process.status() == psutil.STATUS_ZOMBIE

    def grant_quiet(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.send(None)

    def pause(self) -> None:
        signal_task(self._pid, signal.SIGSTOP)
        self._paused_at = time.monotonic()

    def resume(self) -> None:
        self._clock.add_pause(time.monotonic() - self._paused_at)
        signal_task(self._pid, signal.SIGCONT)

    def stop(self, status: Status, why: str) -> None:
        """After a timeout, the case gets a moment to write its stack to its log."""
        if not self._stopped:
            self._stopped = {"status": status, "reason": f"{why} while {self._phase.name}"}
            self._kill_at = time.monotonic()
            if status is Status.TIMEOUT:
                self._kill_at += GRACE_S
                os.kill(self._pid, signal.SIGUSR1)
                time.sleep(0.05)
                signal_task(self._pid, signal.SIGTERM)

    def abandon(self) -> None:
        """For an interrupted sweep, whose server may be gone or in the middle of an answer."""
        signal_task(self._pid, signal.SIGKILL)
        with contextlib.suppress(OSError):
            self._relay.finish()

    def end(self, active_s: float) -> None:
        """Kills the process and completes `result`, which then has no secret in it."""
        try:
            code = self._server.end(self._pid)
        finally:
            self._relay.finish()
        self._receive()
        self._connection.close()
        seen = {"elapsed_s": active_s, "peak_rss_bytes": self._peak_rss or None, "host": platform.node()}
        ending = {} if self.finished else self._stopped or self._cause_of_death(code)
        result = self.finished.result if self.finished else self.result
        result = result.model_copy(update={**seen, **ending, "batched": self._used_unity_build})
        self.result = Secrets(self.task.folder).redact_record(result)

    def _cause_of_death(self, code: int) -> dict[str, Any]:
        if code == -signal.SIGKILL and machine.oom_kills() > self._oom_kills:
            status, cause = Status.OOM, "the kernel killed it for memory"
        else:
            status, cause = Status.CRASH, f"the process {death(code)}"
        return {"status": status, "reason": f"{cause} while {self._phase.name}", "exit_code": code}

    def require_disk(self) -> None:
        """Raises if a full disk may have caused its result."""
        if self.result.status.is_failure:
            disk.require_room(self._disks)
            if self._shortage:
                raise self._shortage
            if self.finished and self.finished.out_of_disk:
                folders = " or ".join(str(each.folder) for each in self._disks)
                raise disk.DiskFullError(
                    f"{self.task.case.id} ran out of disk space, in {folders} or where its own code writes."
                    f" Free some space. It raised: {self.result.reason}"
                )
