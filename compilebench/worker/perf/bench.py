"""Speed and memory of the compiled program that was checked, against eager."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

from compilebench.records.result import PeakMemory, Timing
from compilebench.text import describe
from compilebench.worker import devices
from compilebench.worker.check.calls import autocasting
from compilebench.worker.check.runner import CallError, Context, Runner
from compilebench.worker.check.trace import EagerRun
from compilebench.worker.check.training import trainable
from compilebench.worker.compile.compilation import Compilation
from compilebench.worker.perf import profiling, timing
from compilebench.worker.state import inputs
from compilebench.worker.state.snapshot import Role, find_outputs, find_state
from compilebench.worker.state.tensors import Copier, storage_bytes
from compilebench.worker.state.walk import tensors_in
from compilebench.worker.state.workload import Call, Workload


class UntimeableError(Exception):
    """A speedup would not be that of the checked program."""


class Bench:
    """Repeats the first call: a forward pass or, in training, a whole step."""

    def __init__(self, runner: Runner, eager: EagerRun, workload: Workload, compilation: Compilation) -> None:
        self._runner = runner
        self._workload = workload
        self._compilation = compilation
        self._changes_inputs = any(key.role is Role.INPUT for key in eager.changed[0])
        self._eager = runner.program(workload).model
        self._compiled = compilation.wrap(runner.program(workload))
        self._shared = inputs.held_by(workload)
        self._synchronise = devices.synchroniser(runner.case.device)
        self._leaves = [tensor for tensor in tensors_in(workload.calls[0]) if tensor.is_leaf]
        parameters = list(trainable(find_state(workload.model)).values()) if runner.differentiates else []
        # A rate of zero is the same work, and keeps the weights the ones that were checked.
        self._optimizer = torch.optim.SGD(parameters, lr=0.0) if parameters else None

    def time(self, fewest_pairs: int | None) -> Timing:
        eager, compiled = (partial(self.ready, side) for side in (False, True))
        return timing.sample(eager, compiled, fewest_pairs=max(fewest_pairs or 0, timing.FEWEST_PAIRS))

    def profile(self, stem: Path) -> dict[str, dict[str, float]]:
        tops = {}
        for side in ("eager", "compiled"):
            with self.ready(side == "compiled") as run:
                tops[side] = profiling.trace(run, Path(f"{stem}.{side}.json"), self._runner.case.device)
        return tops

    def memory(self) -> PeakMemory | None:
        resident = storage_bytes(tensors_in((self._workload.model, self._workload.calls[0])))
        peaks = []
        for compiled in (False, True):
            with self.ready(compiled) as run:
                peaks.append(devices.peak_allocation(self._runner.case.device, run))
        eager, ours = peaks
        if eager is None or ours is None:
            return None
        pool = devices.graph_pool_bytes(self._runner.case.device)
        return PeakMemory(eager_bytes=resident + eager, compiled_bytes=resident + ours + pool)

    @contextlib.contextmanager
    def ready(self, compiled: bool) -> Iterator[Callable[[], None]]:
        """Yields one step to run, and afterwards proves that it ran what was checked."""
        call = self._workload.calls[0]
        if self._changes_inputs:
            call = inputs.rebuilt(call, Copier(), self._shared)
        self._runner.upstream.prepare()
        backward = self._compilation.backward if compiled else contextlib.nullcontext
        function = self._compiled if compiled else self._eager
        graph_runs, compiles = self._compilation.graph_runs, self._compilation.compiles
        self._synchronise()
        try:
            with self._runner.stance(compiled):
                yield lambda: self._step(function, call, backward)
        except Exception as error:
            if compiled:
                raise CallError(0, error, compiled=True) from error
            raise UntimeableError(f"eager raised {describe(error)} on repeated calls") from error
        if compiled and self._compilation.compiles != compiles:
            raise UntimeableError("it recompiled while being timed")
        if compiled and self._compilation.graph_runs - graph_runs < self._compilation.fewest_graph_runs:
            raise UntimeableError("it fell back to eager while being timed")

    def _step(self, function: Callable[..., object], call: Call, backward: Context) -> None:
        with autocasting(self._runner.case):
            result = function(*call.args, **call.kwargs)
        if self._runner.differentiates:
            with backward():
                self._runner.upstream.backward(find_outputs(result), 0)
            if self._optimizer:
                self._optimizer.step()
                self._optimizer.zero_grad()
            for leaf in self._leaves:
                leaf.grad = None
        self._synchronise()
