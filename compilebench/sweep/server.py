"""The supervisor's handle on the fork server."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any

import psutil

from compilebench.errors import UserError
from compilebench.records import coverage, protocol
from compilebench.system import disk, orphans
from compilebench.text import printable, redact

LOG_TAIL = 15
SETUP_TIMEOUT_S = 600


class ServerLostError(OSError):
    """The fork server died, which no model or backend should be able to cause."""


class ForkServer:
    def __init__(self, process: psutil.Popen, connection: Connection, scratch: Path) -> None:
        self.scratch = scratch  # removed when the sweep ends, however it ends
        self.prepared_devices: set[str] = set()  # for which Inductor's toolchain has been prepared, or tried
        self._process = process
        self._connection = connection

    def ask(self, request: object, channel: Connection | None = None) -> Any:
        try:
            self._connection.send(request)
            if channel:
                send_handle(self._connection, channel.fileno(), self._process.pid)
            hung = f"importing torch, or the C++ compiler, hung for {SETUP_TIMEOUT_S} s. Check CXX."
            return _answer(self._connection, hung)
        except (EOFError, ConnectionError):
            raise ServerLostError(
                f"the process that holds torch died.\n{tail(self.scratch / 'server.log')}"
            ) from None

    def fork(self, task: protocol.Task, log: Path) -> tuple[int, Connection]:
        ours, theirs = Pipe()
        with theirs:
            return self.ask(protocol.Fork(task, log.absolute()), theirs), ours

    def end(self, pid: int) -> int:
        """Kill a task with everything that it started, and return its exit code."""
        signal_task(pid, signal.SIGKILL)
        code: int = self.ask(protocol.Reap(pid))
        return code

    def perform(
        self, task: protocol.EnvironmentQuery | protocol.WarmUp | protocol.TryUnityBuild, what: str
    ) -> Any:
        """Run a task that has one answer, and wait for it. `what` names the task in an error."""
        log = self.scratch / "task.log"
        pid, connection = self.fork(task, log)
        try:
            return _answer(connection, f"{what} took more than {SETUP_TIMEOUT_S} s.")
        except EOFError:
            raise UserError(f"{what} killed the process.\n{tail(log)}") from None
        finally:
            self.end(pid)

    @contextlib.contextmanager
    def meanwhile(self, task: protocol.BuildHeader) -> Iterator[None]:
        """Run a task beside the body, and then wait for it. Nothing may depend on its success."""
        pid, connection = self.fork(task, self.scratch / "header.log")
        try:
            yield
            connection.poll(SETUP_TIMEOUT_S)
        finally:
            self.end(pid)

    def cpu_seconds(self) -> float:
        """Of the server and its finished children."""
        return sum(self._process.cpu_times()[:4])


def _answer(connection: Connection, if_too_slow: str) -> Any:
    answer = connection.recv() if connection.poll(SETUP_TIMEOUT_S) else UserError(if_too_slow)
    if isinstance(answer, UserError):
        raise answer
    return answer


@contextlib.contextmanager
def fork_server(only_cpu: bool, directory: str, timed: bool, records: bool = False) -> Iterator[ForkServer]:
    temporary = disk.temporary()
    temporary.require_room()
    with (
        tempfile.TemporaryDirectory(prefix="compilebench-", ignore_cleanup_errors=True) as scratch,
        _leaving_no_process(),
        disk.suspected(temporary),
    ):
        environment = {"PYTHONHASHSEED": "0", **os.environ, "TMPDIR": scratch, "PYTHONUNBUFFERED": "1"}
        environment["TORCHINDUCTOR_CACHE_DIR"] = f"{scratch}/server-cache"
        environment["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # or asking if there is a GPU would spoil forks
        environment[coverage.SWITCH] = "1" * records
        if not timed:  # huge pages for large tensors, which a timing must not get unasked
            environment.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        if only_cpu:  # or Dynamo would initialise a GPU before the fork
            environment |= {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
        ours, theirs = Pipe()
        lifeline, held = os.pipe()
        passed = theirs.fileno(), lifeline
        with theirs, Path(scratch, "server.log").open("wb") as log:
            process = psutil.Popen(
                [sys.executable, "-P", "-m", "compilebench.worker.forkserver", *map(str, passed), scratch],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=directory,
                env=environment,
                pass_fds=passed,
                start_new_session=True,  # Ctrl-C is for the supervisor alone
            )
        os.close(lifeline)
        try:
            yield ForkServer(process, ours, Path(scratch))
        finally:
            signal_task(process.pid, signal.SIGKILL)
            process.wait()
            os.close(held)


@contextlib.contextmanager
def _leaving_no_process() -> Iterator[None]:
    """What the server had adopted comes to this process when the server dies."""
    earlier = orphans.children()
    orphans.adopt()
    try:
        yield
    finally:
        orphans.kill_children(spared=earlier)
        orphans.adopt(wanted=False)


def signal_task(pid: int, number: signal.Signals) -> None:
    """Signal a process group, and any descendant that has left it."""
    strays = []
    with contextlib.suppress(psutil.Error):
        strays = psutil.Process(pid).children(recursive=True)
    with contextlib.suppress(OSError):
        os.killpg(pid, number)
    for stray in strays:
        with contextlib.suppress(psutil.Error):
            stray.send_signal(number)


def tail(log: Path) -> str:
    return printable("\n".join(redact(log.read_text(errors="replace")).splitlines()[-LOG_TAIL:]))
