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

from compilebench.records import generated_code, protocol
from compilebench.records.result import Result, Status
from compilebench.sweep.activity import Activity
from compilebench.sweep.family_memory import FamilyMemory
from compilebench.sweep.relay import Relay
from compilebench.sweep.server import ForkServer, signal_task
from compilebench.system import disk, machine
from compilebench.system.files import digest
from compilebench.system.redaction import Secrets
from compilebench.text import death

GRACE_S = 1.0  # between TERM and KILL
WAIT_S = 0.2
STARTING = protocol.Phase("starting")


class CaseProcess:
    def __init__(self, task: protocol.Measure, server: ForkServer, log: Path, disks: list[disk.Disk]) -> None:
        """Starts the case. `disks` are those that it writes to."""
        self.task = task
        self.log = log
        self.result = Result(case=task.case, status=Status.CRASH)  # what is known so far, until `end`
        self.finished: protocol.Finished | None = None
        self.learned: Any = None
        self.code = ""  # that it generated
        self.wants_quiet = self.awaits_quiet = False
        self.is_short_of_card_memory = False
        self.reached_compiler = False
        self.reached_inductor = False
        self.compiled_alone = True
        self._phase = STARTING
        self._used_unity_build = False
        self._hung_up = False
        self._server = server
        self._has_toolchain = task.case.device in server.prepared_devices
        self._disks = disks
        self._shortage: disk.DiskFullError | None = None
        self._clock = protocol.PausableClock(task.folder)
        self._waited_earlier_s = self._clock.waited_s  # a warm start has the folder of an earlier process
        self._paused_at = 0.0
        self._stopped: dict[str, Any] = {}  # the status and the reason, if the scheduler has stopped it
        self._kill_at = math.inf
        self._oom_kills = machine.oom_kills()
        self._relay = Relay(task.folder / "output", log, task.folder)
        self._pid, self._connection = server.fork(task, task.folder / "output")
        self._process = psutil.Process(self._pid)
        self._activity = Activity(self._process)
        self._memory = FamilyMemory(self._process, task.memory_limit)

    @staticmethod
    def wait(processes: Sequence["CaseProcess"]) -> None:
        """Wait a moment for any of them to speak. One that has hung up is about to end."""
        listening = [process._connection for process in processes if not process._hung_up]
        connection.wait(listening, WAIT_S if len(listening) == len(processes) else WAIT_S / 10)

    def poll(self, alone: bool) -> None:
        self.compiled_alone &= alone or self._phase != protocol.COMPILING
        self._receive()
        self._activity.sample()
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
                        self._activity.restart()
                        self.reached_compiler |= message == protocol.COMPILING
                    case protocol.Known(result):
                        self.result = result
                    case protocol.Learned(facts):
                        self.learned = facts
                    case protocol.Quiet(wanted):
                        self.wants_quiet = self.awaits_quiet = wanted
                    case protocol.Notice.USED_UNITY_BUILD:
                        self._used_unity_build = True
                    case protocol.Notice.REACHED_INDUCTOR:
                        self.reached_inductor = True
                    case protocol.Notice.SHORT_OF_DEVICE_MEMORY:
                        self.is_short_of_card_memory = self.task.accelerator is not None
                    case protocol.Finished():
                        self.finished = message
        except (EOFError, OSError):
            self._hung_up = True

    def memory_bytes(self, find_children: bool) -> int:
        return self._memory.resident_bytes(find_children)

    def unshared_bytes(self, exactly: bool) -> int:
        return self._memory.unshared_bytes(exactly)

    @property
    def runs_model(self) -> bool:
        """Whether it may keep all its threads busy. An idle one may be waiting for a paused case's lock."""
        return self._phase not in (STARTING, protocol.COMPILING) and not self._activity.is_idle

    @property
    def waited_s(self) -> float:
        """For other cases to let go of its card."""
        return self._clock.waited_s - self._waited_earlier_s

    @property
    def needs_toolchain(self) -> bool:
        """Its backend has called Inductor, and it was forked before Inductor's toolchain was prepared."""
        return self.reached_inductor and not self._has_toolchain

    def is_over(self) -> bool:
        is_done = self.finished or self.needs_toolchain or time.monotonic() > self._kill_at
        return bool(is_done) or self._process.status() == psutil.STATUS_ZOMBIE

    def grant_quiet(self) -> None:
        self.awaits_quiet = False
        with contextlib.suppress(OSError):
            self._connection.send(None)

    def pause(self) -> None:
        signal_task(self._pid, signal.SIGSTOP)
        self._paused_at = time.monotonic()

    def resume(self) -> None:
        self._clock.add_pause(time.monotonic() - self._paused_at)
        self._activity.restart()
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
        peak = self._memory.peak_bytes or None
        seen = {"elapsed_s": active_s, "peak_rss_bytes": peak, "host": platform.node()}
        ending = {} if self.finished else self._stopped or self._cause_of_death(code)
        result = self.finished.result if self.finished else self.result
        secrets = Secrets(self.task.folder)
        if generated := generated_code.take(self.task.folder):
            self.code = secrets.redact(generated.text)
            seen |= {"code_digest": digest(self.code.encode())[:16], "kernels": generated.kernels}
        result = result.model_copy(update={**seen, **ending, "batched": self._used_unity_build})
        self.result = secrets.redact_record(result)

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
