"""What a rank other than 0 does: whatever rank 0 says, on its own data."""

import contextlib
import time
from collections.abc import Callable
from typing import Any, NoReturn

from compilebench.records.case import Case
from compilebench.records.hooks import Hook
from compilebench.worker.check.arithmetic import Jitter
from compilebench.worker.check.runner import CallError, Trace
from compilebench.worker.compile.backends import Backend
from compilebench.worker.ddp import group
from compilebench.worker.ddp.bench import RankBench
from compilebench.worker.ddp.runner import RankLanes, report
from compilebench.worker.perf.bench import UntimeableError
from compilebench.worker.state.tensors import Copier
from compilebench.worker.state.workload import Workload


class Follower:
    def __init__(self, case: Case, workload: Workload, backend: Backend, broken: frozenset[Hook]) -> None:
        self._case = case
        self._workload = workload
        self._backend = backend
        self._broken = broken
        self._compiling = contextlib.ExitStack()
        self._timing = contextlib.ExitStack()
        self._has_compiled = False
        self._bench: RankBench | None = None
        self._eager: Trace = []

    def follow(self) -> NoReturn:
        """Raises `CallError` if the compiled model does, since the other ranks are then left waiting."""
        while True:
            match group.order():
                case "start", refused:
                    self._lanes = RankLanes(self._case, self._workload, None, refused)
                case "step", compiled, uses_up_inputs:
                    self._step(compiled, uses_up_inputs)
                case "compiled", calls:
                    report(self._compiled(calls))
                case name, *arguments:
                    self._end_timing()
                    with contextlib.suppress(CallError):  # every rank has raised it
                        report(self._uncompiled(name, arguments))

    def _uncompiled(self, name: str, arguments: list[Any]) -> Trace:
        lanes = self._lanes
        runs: dict[str, Callable[..., Trace]] = {
            "eager": lanes.eager,
            "wider": lambda wide, calls, lean: lanes.wider(wide, self._eager, calls, lean),
            "jittered": lambda settings: lanes.jittered(Jitter(*settings), self._eager),
            "in_tf32": lambda operators: lanes.in_tf32(operators, self._eager),
        }
        trace = runs[name](*arguments)
        if name == "eager":
            self._eager = trace
        return trace

    def _compiled(self, calls: int | None) -> Trace:
        self._end_timing()
        if not self._has_compiled:
            self._has_compiled = True
            self._compilation = self._lanes.compilation(self._backend, time.monotonic, self._broken)
            self._compiling.enter_context(self._compilation.begun(self._lanes.drew_random_numbers))
        return self._lanes.compiled(self._compilation, calls)

    def _step(self, compiled: bool, uses_up_inputs: bool) -> None:
        if not self._bench:
            workload = self._timing.enter_context(self._lanes.open(Copier(), compiled=True))
            self._bench = RankBench(self._lanes, workload, self._compilation, uses_up_inputs)
        with contextlib.suppress(UntimeableError), self._bench.ready(compiled) as step:
            step()

    def _end_timing(self) -> None:
        self._timing.close()
        self._bench = None
