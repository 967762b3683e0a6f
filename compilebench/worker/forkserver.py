"""The process that imports torch once, and from which every task is forked.

It must never run a parallel region or touch an accelerator: neither survives a fork.
"""

import contextlib
import gc
import importlib
import multiprocessing.context
import os
import pickle
import shutil
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from compilebench.errors import UserError
from compilebench.records import coverage, protocol
from compilebench.records.hooks import UPDATE
from compilebench.system import machine, orphans
from compilebench.text import describe
from compilebench.worker.coverage import Recorder
from compilebench.worker.perf import allocator

OLDEST_TORCH = (2, 11)
TORCHVISION_FIX = (
    "Install the torchvision that was built for this torch, from the same source:"
    " pip install --no-deps --force-reinstall torchvision==VERSION"
)


class Server:
    def __init__(
        self, supervisor: Connection, lifeline: int, scratch: str, recorder: Recorder | None
    ) -> None:
        self._recorder = recorder
        self._supervisor = supervisor
        self._lifeline = lifeline
        self._scratch = scratch
        self._children: set[int] = set()
        self._helpers: set[int] = set()  # the processes that this one's own imports started
        self._warmed_up: protocol.WarmUp | None = None
        self._has_inductor = False

    def serve(self) -> NoReturn:
        orphans.adopt()
        threading.Thread(target=self._watch, daemon=True).start()
        with contextlib.suppress(EOFError, ConnectionError, ChildProcessError):
            while True:
                request = self._supervisor.recv()
                try:
                    self._supervisor.send(self._answer(request))
                except UserError as error:
                    self._supervisor.send(error)
        self._watch()

    def _answer(self, request: object) -> object:
        answer = None
        match request:
            case protocol.Import(suites, loaders):
                _import("torch._dynamo", "torch", "Install torch 2.11 or newer: pip install torch")
                _require_new_enough(sys.modules["torch"].__version__)
                _import("compilebench.worker.tasks", "compilebench's hooks into torch", f"{UPDATE}.").preload(
                    self._recorder
                )
                for suite in suites:
                    if suite.loader and not suite.source_dir:
                        _import(suite.loader, f"the {suite.name} suite", suite.catalog.install)
                for loader in loaders:
                    with contextlib.suppress(Exception):
                        importlib.import_module(loader)
            case protocol.WarmUp():
                from compilebench.worker.compile.toolchain import warm_up

                answer = warm_up(request)
                self._warmed_up = request
            case protocol.Fork(task):
                if isinstance(task, protocol.WarmUp) and task.toolchain:
                    self._preload_inductor(task.toolchain)
                return self._fork(request, recv_handle(self._supervisor))
            case protocol.Reap(pid):
                self._children.discard(pid)
                code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                # A living task adopts its own orphans, so any that are here belong to one that has ended.
                orphans.kill_children(spared=self._children | self._helpers)
                return code
        self._helpers = orphans.children()
        return answer

    def _preload_inductor(self, folder: Path) -> None:
        """A warm-up in a process of its own leaves the cases nothing to inherit."""
        from compilebench.worker.compile import toolchain

        if not self._has_inductor and machine.fork_is_safe():
            toolchain.preload(folder)
            self._has_inductor = True
            self._helpers = orphans.children() - self._children

    def _fork(self, request: protocol.Fork, channel: int) -> int:
        gc.freeze()  # or each child's collections would scan, and so copy, everything imported here
        sys.stdout.flush()
        if pid := os.fork():
            with contextlib.suppress(OSError):  # the child does the same, and may already be gone
                os.setpgid(pid, pid)
            self._children.add(pid)
            os.close(channel)
            return pid
        try:
            os.setpgid(0, 0)
            orphans.adopt()
            self._supervisor.close()
            with request.log.open("ab") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            if not machine.fork_is_safe():
                self._spawn(request.task, channel)
            _perform(request.task, channel, self._lifeline, self._recorder)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)  # the supervisor kills a task that has answered

    def _spawn(self, task: protocol.Task, channel: int) -> NoReturn:
        """Become a new interpreter, which repeats the imports and the warm-up that a fork inherits."""
        file = Path(self._scratch, f"task-{os.getpid()}")
        file.write_bytes(pickle.dumps((task, self._warmed_up)))
        for descriptor in (channel, self._lifeline):
            os.set_inheritable(descriptor, True)
        os.execv(sys.executable, [*sys.orig_argv[:-3], str(channel), str(self._lifeline), str(file)])

    def _watch(self) -> NoReturn:
        """The lifeline closes when the supervisor ends, however it ends. Paused tasks cannot see that."""
        os.read(self._lifeline, 1)
        for pid in list(self._children):
            with contextlib.suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
        orphans.kill_children()
        shutil.rmtree(self._scratch, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)
        raise SystemExit


def _perform(
    task: protocol.Task,
    channel: int,
    lifeline: int,
    recorder: Recorder | None,
    warming: protocol.WarmUp | None = None,
) -> None:
    def die_with_supervisor() -> None:
        os.read(lifeline, 1)
        orphans.kill_children()
        os.killpg(0, signal.SIGKILL)

    os.set_inheritable(channel, False)
    threading.Thread(target=die_with_supervisor, daemon=True).start()
    from compilebench.worker import tasks
    from compilebench.worker.compile import toolchain

    if warming:
        toolchain.warm_up(warming)
    gc.enable()
    multiprocessing.set_start_method(None, force=True)  # the warm-up has fixed it, and a model may choose
    tasks.perform(task, Connection(channel), recorder)


def _require_new_enough(version: str) -> None:
    if tuple(map(int, version.split(".")[:2])) < OLDEST_TORCH:
        raise UserError(f"torch {version} is too old. Install {'.'.join(map(str, OLDEST_TORCH))} or newer.")


def _import(module: str, what: str, fix: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except Exception as error:
        if "torchvision" in "".join(traceback.format_exception(error)):
            fix = TORCHVISION_FIX
        raise protocol.ImportFailedError(f"cannot import {what}: {describe(error)}", fix) from None


def _fork_by_default() -> None:
    """As Python did before 3.14. Under any other method, a killed task leaves its semaphores in /dev/shm.

    Only the default changes, so a model's own call of `set_start_method` still works.
    """
    default = multiprocessing.context._default_context
    default._default_context = multiprocessing.get_context("fork")  # type: ignore[attr-defined]


def _main() -> None:
    gc.disable()  # imports leave next to no garbage. Each task switches it on again
    channel, lifeline, scratch = sys.argv[1:]
    sys.argv = ["compilebench"]  # a model's file may parse its command line as it is imported
    if machine.fork_is_safe():
        _fork_by_default()
    for descriptor in (channel, lifeline):
        os.set_inheritable(int(descriptor), False)
    recorder = Recorder(Path(os.environ["TMPDIR"])) if os.environ[coverage.SWITCH] else None
    if Path(scratch).is_dir():
        Server(Connection(int(channel)), int(lifeline), scratch, recorder).serve()
    task, warming = pickle.loads(Path(scratch).read_bytes())
    _perform(task, int(channel), int(lifeline), recorder, warming)


if __name__ == "__main__":
    allocator.on_roomy_stack(_main)
