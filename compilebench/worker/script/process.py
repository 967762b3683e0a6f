"""One run of the script, in a process of its own.

The case's process runs no operator and touches no accelerator, so that it can fork as often as it needs to.
"""

import contextlib
import os
import shutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import psutil

from compilebench.system import orphans
from compilebench.text import describe

POLL_S = 0.1


class _OwnFault(NamedTuple):
    description: str


class ScriptProcess(contextlib.AbstractContextManager["ScriptProcess"]):
    def __init__(self, within: Path, body: Callable[[Connection, Path], object]) -> None:
        """`body` gets its end of the connection, and a folder that goes when the process does."""
        self._folder = Path(tempfile.mkdtemp(dir=within))
        self._connection, theirs = Pipe()
        self._stopped: list[psutil.Process] = []
        self._elders = orphans.children()
        sys.stdout.flush()
        self._pid = os.fork()
        if not self._pid:
            orphans.adopt()
            with own_faults_reported(theirs):
                body(theirs, self._folder)
            wait_to_be_killed()
        theirs.close()

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # `receive` finds out why
            self._connection.send(message)

    def receive(self) -> Any:
        """If the process has died, this one dies in the same way, which the supervisor then reports."""
        while not self._connection.poll(POLL_S):  # its workers may keep the connection open after it
            self._follow_in_death(os.WNOHANG)
        try:
            message = self._connection.recv()
        except (EOFError, ConnectionError):
            self._follow_in_death(0)
            raise
        if isinstance(message, _OwnFault):
            raise RuntimeError(message.description)
        return message

    def pause(self) -> None:
        """With its workers, which would otherwise load data while another process is timed."""
        self._stopped = self._family()
        _signal(self._stopped, signal.SIGSTOP)

    def resume(self) -> None:
        _signal(self._stopped, signal.SIGCONT)
        self._stopped = []

    def __exit__(self, *_: object) -> None:
        orphans.kill_children(spared=self._elders)
        self._connection.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _family(self) -> list[psutil.Process]:
        process = psutil.Process(self._pid)
        return [process, *process.children(recursive=True)]

    def _follow_in_death(self, flags: int) -> None:
        pid, status = os.waitpid(self._pid, flags)
        if pid and os.WIFSIGNALED(status):
            with contextlib.suppress(OSError):  # SIGKILL has no handler to remove
                signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
            signal.raise_signal(os.WTERMSIG(status))
        if pid:
            os._exit(os.WEXITSTATUS(status))


@contextlib.contextmanager
def own_faults_reported(parent: Connection) -> Any:
    """Around compilebench's code in the script's process. The script must not catch what that raises."""
    try:
        yield
    except BaseException as error:
        traceback.print_exception(error)
        parent.send(_OwnFault(describe(error)))
        wait_to_be_killed()


def wait_to_be_killed() -> NoReturn:
    """So that none of the script's handlers runs, to save a last checkpoint or to report that it ended."""
    while True:
        signal.pause()


def _signal(processes: list[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
