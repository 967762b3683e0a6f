"""The one compile of a case: what it cost, what was captured, and whether it is still what runs."""

import contextlib
import resource
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import psutil
import torch
from numpy.typing import NDArray

from compilebench.records.case import Case
from compilebench.records.generated_code import Graph
from compilebench.records.hooks import Hook
from compilebench.records.result import Capture, CompileTime, Cost
from compilebench.text import describe
from compilebench.worker import internals
from compilebench.worker.compile import regions
from compilebench.worker.compile.backends import Backend
from compilebench.worker.compile.export import Exporter
from compilebench.worker.internals import dynamo
from compilebench.worker.state.workload import Workload

Seconds = NDArray[np.float64]  # wall, CPU
Own = Literal["none", "kept", "replaced"]  # what becomes of a model's own calls of torch.compile
RUNNING = "running"


@dataclass
class _Call:
    running: Seconds = field(default_factory=lambda: np.zeros(2))  # outside every phase of the compiler
    compiled: bool = False
    graph_runs: int = 0


class Compilation:
    def __init__(
        self,
        backend: Backend,
        clock: Callable[[], float],
        fullgraph: bool = False,
        own: Own = "none",
        broken: frozenset[Hook] = frozenset(),
        regions: str = "",
    ) -> None:
        self.graph_runs = 0
        self.compiles = 0
        self.broken = broken
        self.has_constant_weights = isinstance(backend, Exporter)  # it has those that it was compiled with
        self._backend = backend
        self._clock = clock
        self._fullgraph = fullgraph
        self._own = own
        self._regions = regions
        self._backend_error = ""
        self._wrapped: tuple[object, Callable[..., Any]] | None = None
        self._stack: list[str] = []
        self._mark = self._read()
        self._spent: defaultdict[str, Seconds] = defaultdict(lambda: np.zeros(2))
        self._calls: list[_Call] = []
        self._on_code: Callable[[Graph], None] | None = None
        self._captured: list[torch.fx.GraphModule] | None = None  # until Inductor generates something

    @classmethod
    def of(
        cls,
        case: Case,
        backend: Backend,
        clock: Callable[[], float],
        broken: frozenset[Hook],
        arrives_compiled: bool,
    ) -> "Compilation":
        is_kept = case.as_written and not case.regions
        own: Own = "none" if not arrives_compiled else "kept" if is_kept else "replaced"
        return cls(backend, clock, case.fullgraph, own, broken, case.regions)

    @property
    def is_export(self) -> bool:
        return isinstance(self._backend, Exporter)

    @property
    def is_ahead_of_time(self) -> bool:
        return isinstance(self._backend, Exporter) and self._backend.ahead_of_time

    @contextlib.contextmanager
    def begun(self, eager_rng: bool = False) -> Iterator[None]:
        """Around everything that compiles or runs compiled code."""
        dynamo.reset()
        with contextlib.ExitStack() as stack:
            stack.enter_context(dynamo.reporting_graphs(self))
            if Hook.PHASES not in self.broken:
                stack.enter_context(dynamo.reporting_phases(self))
            if eager_rng:
                stack.enter_context(internals.eager_random_numbers())
            if self._own == "replaced" and not self.is_export:
                stack.enter_context(dynamo.with_first_backend())
            if self._own == "kept" and self._fullgraph:
                stack.enter_context(dynamo.refusing_graph_breaks())
            yield

    @contextlib.contextmanager
    def reporting_code(self, on_code: Callable[[Graph], None]) -> Iterator[None]:
        """Inductor's, as it is generated. If there is none, the graphs that the backend was given."""
        self._on_code, self._captured = on_code, []
        try:
            with dynamo.reporting_code(self):
                yield
        finally:
            for graph in self._captured or ():
                with contextlib.suppress(Exception):  # the backend may have left it in any state
                    on_code(Graph(graph.code, is_inductors=False))
            self._on_code = self._captured = None

    def graph_captured(self, graph: torch.fx.GraphModule) -> None:
        if self._captured is not None:
            self._captured.append(graph)

    def code_generated(self, code: str) -> None:
        self._captured = None
        if self._on_code:
            self._on_code(Graph(code, is_inductors=True))

    def forget(self) -> None:
        """The next call compiles afresh."""
        dynamo.reset()
        self._wrapped = None

    def wrap(self, workload: Workload) -> Callable[..., Any]:
        if self._own == "kept":
            return workload.model
        model = dynamo.uncompiled(workload.model)
        if self._regions:  # anew for each run, since rewinding the model undoes it
            blocks = set(regions.find(model, self._regions))
            for module in regions.modules_in(model):
                dynamo.compile_in_place(module, self.compile if module in blocks else None)
            return model  # type: ignore[no-any-return]
        if not self._wrapped or self._wrapped[0] is not model:
            if isinstance(self._backend, Exporter):
                around = dynamo.own_compiles_off if self._own == "replaced" else contextlib.nullcontext
                self._wrapped = model, self._backend.wrap(model, workload.calls, self, around)
            else:
                self._wrapped = model, self.compile(dynamo.compilable(model))
        return self._wrapped[1]

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        assert not isinstance(self._backend, Exporter)
        return torch.compile(function, backend=self._backend, fullgraph=self._fullgraph)

    def backward(self) -> AbstractContextManager[Any]:
        """Around each backward pass through the compiled model."""
        return dynamo.compiled_autograd(self.compile)

    @contextlib.contextmanager
    def forward(self) -> Iterator[None]:
        """Around each checked call's forward pass, which begins the record of that call."""
        self._calls.append(_Call())
        graph_runs = self.graph_runs
        yield
        self._calls[-1].graph_runs = self.graph_runs - graph_runs

    @contextlib.contextmanager
    def metered(self) -> Iterator[None]:
        """Around each checked forward and backward pass, any of which may compile."""
        compiles, children = self.compiles, _children_cpu()
        self._mark = self._read()
        self._stack = [RUNNING]
        try:
            yield
        finally:
            self.phase_left()
            self._calls[-1].running += self._spent.pop(RUNNING)
            self._calls[-1].compiled |= self.compiles != compiles
            if self._calls[-1].compiled and (children := _children_cpu() - children) > 0:
                self._spent["build"][1] += children

    @property
    def fewest_graph_runs(self) -> int:
        return min((call.graph_runs for call in self._calls if call.graph_runs), default=1)

    def phase_entered(self, phase: str) -> None:
        self.compiles += len(self._stack) <= 1
        self.has_constant_weights |= phase == "codegen" and internals.is_freezing()
        self._charge()
        self._stack.append(phase)

    def phase_left(self) -> None:
        self._charge()
        self._stack.pop()

    def graph_compiled(self) -> None:
        self.compiles += 1
        if "dynamo" not in self._stack:  # whatever was true at start-up
            self.broken |= {Hook.PHASES}

    def backend_raised(self, error: Exception) -> None:
        self._backend_error = describe(error)

    def saw_phases(self, *phases: str) -> bool:
        return Hook.PHASES not in self.broken and self._spent.keys() >= set(phases)

    def graph_ran(self) -> None:
        self.graph_runs += 1

    def cost(self) -> CompileTime | None:
        """Time in the compiler, and what the calls that compiled took beyond an ordinary call."""
        if Hook.PHASES in self.broken:
            return None
        ordinary = np.min([call.running for call in self._calls], axis=0)
        first_run = sum((call.running - ordinary for call in self._calls if call.compiled), np.zeros(2))
        phases = {**self._spent, "first_run": first_run}
        return CompileTime(
            phases={name: Cost(wall_s=wall, cpu_s=cpu) for name, (wall, cpu) in phases.items()}
        )

    @property
    def cpu_s(self) -> float:
        """In the compiler so far."""
        return float(sum(cpu for _, cpu in self._spent.values()))

    @property
    def recompiles(self) -> int:
        return sum(call.compiled for call in self._calls[1:])

    def capture(self) -> Capture | None:
        if Hook.COUNTERS in self.broken:
            return None
        capture = dynamo.capture(self.recompiles)
        return (
            capture.model_copy(update={"graphs": 1, "fallbacks_to_eager": 0}) if self.is_export else capture
        )

    def notes(self) -> Iterator[str]:
        """Whatever makes the compiled program less than the whole model, compiled once."""
        yield from notes_on(self.capture(), self.recompiles)
        if eager_calls := [str(number) for number, call in enumerate(self._calls, 1) if not call.graph_runs]:
            yield f"no compiled graph ran on call {', '.join(eager_calls)}"

    def why_no_graph(self) -> str:
        if self._backend_error:
            return f"Dynamo fell back to eager after this error: {self._backend_error}"
        if Hook.COUNTERS in self.broken:
            return "Dynamo captured no graph"
        why = next(dynamo.refusals(), "it is switched off, or met no operator on a tensor that it can trace")
        return f"Dynamo captured no graph: {why}"

    def _read(self) -> Seconds:
        return np.array([self._clock(), time.process_time()])

    def _charge(self) -> None:
        now = self._read()
        if self._stack:
            self._spent[self._stack[-1]] += now - self._mark
        self._mark = now


def notes_on(capture: Capture | None, recompiles: int = 0) -> Iterator[str]:
    """`recompiles` serves where there is no capture to tell."""
    if capture and (capture.graph_breaks or capture.fallbacks_to_eager):
        left = f", {capture.fallbacks_to_eager} frames left to eager" if capture.fallbacks_to_eager else ""
        yield f"partly captured: {capture.graph_breaks} graph breaks{left}"
    if recompiles := capture.recompiles if capture else recompiles:
        yield f"recompiled on {recompiles} of the later calls"
    if capture and capture.hit_recompile_limit:
        yield "hit the recompile limit"


def _children_cpu() -> float:
    """CPU seconds of finished children (the C++ compiler) and of living ones (Triton's pool)."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = usage.ru_utime + usage.ru_stime
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            seconds += sum(child.cpu_times()[:4])
    return seconds
