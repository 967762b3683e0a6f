"""Starts a case's other ranks, and turns the end of any of them into the case's result."""

import contextlib
import multiprocessing
import os
import threading
import traceback
import uuid
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import NoReturn

import torch

from compilebench.records import protocol
from compilebench.records.result import Result, Status
from compilebench.system import machine
from compilebench.text import death, describe
from compilebench.worker import devices, setup
from compilebench.worker.check.runner import CallError
from compilebench.worker.ddp import group
from compilebench.worker.ddp.follower import follow
from compilebench.worker.pipeline import LoadError, failure_of, loaded
from compilebench.worker.shared_files import SharedFiles
from compilebench.worker.state.workload import SkipError

NOTICE_S = 1.0  # how long after rank 0 fails another's end may still be the cause


class OtherRanks:
    def __init__(self, task: protocol.Measure) -> None:
        """Before this process has started a thread pool or touched a device."""
        context = multiprocessing.get_context("fork" if machine.fork_is_safe() else "spawn")
        self._task = task
        self._last_result, theirs = context.Pipe(duplex=False)
        self._ranks = [
            context.Process(target=_follow, args=(task, rank, theirs))  # type: ignore[attr-defined]
            for rank in range(1, task.case.ddp or 1)
        ]
        self._lost = threading.Event()
        for process in self._ranks:
            process.start()

    def lead(self, on_loss: Callable[[Result], None]) -> None:
        """`on_loss` is called from another thread, because this one may be waiting for the lost rank."""
        threading.Thread(target=self._watch, args=(on_loss,), daemon=True).start()
        _join(self._task, 0)

    def are_alive(self) -> bool:
        return not self._lost.wait(NOTICE_S)

    def _watch(self, on_loss: Callable[[Result], None]) -> None:
        ended = wait([process.sentinel for process in self._ranks])
        self._lost.set()
        with contextlib.suppress(EOFError):  # every rank that could speak is gone
            if self._last_result.poll():
                return on_loss(self._last_result.recv())
        rank, process = next(item for item in enumerate(self._ranks, 1) if item[1].sentinel in ended)
        process.join()
        return on_loss(
            Result(case=self._task.case, status=Status.CRASH, reason=f"rank {rank} {death(process.exitcode)}")
        )


def _join(task: protocol.Measure, rank: int) -> None:
    devices.select(group.device_of(task.case.device, rank))
    group.join(task.case, rank, task.folder / f"ranks-{os.getpgid(0)}")


def _follow(task: protocol.Measure, rank: int, last_result: Connection) -> NoReturn:
    case = task.case.model_copy(update={"device": group.device_of(task.case.device, rank)})
    try:
        _join(task, rank)
        torch.compiler.config.cache_key_tag = uuid.uuid4().hex  # nobody records what this rank imports
        backend = setup.set_up(task, case.device, task.cache / f"rank-{rank}")
        with loaded(case, setup.builder(task, SharedFiles())) as workload:
            follow(case, workload, backend, task.broken)
    except SkipError as skip:
        last_result.send(Result(case=task.case, status=Status.SKIPPED, skip=skip.kind, reason=str(skip)))
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        status, cause = (
            failure_of(error)
            if isinstance(error, LoadError | CallError)
            else (Status.MODEL_FAIL_TO_LOAD, error)
        )
        last_result.send(Result(case=task.case, status=status, reason=f"rank {rank}: {describe(cause)}"))
    os._exit(1)
