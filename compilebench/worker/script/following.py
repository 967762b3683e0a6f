"""A run of the script in which its training is recorded, step by step, and its models' calls are kept."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from compilebench.records import protocol
from compilebench.records.result import Capture, Result
from compilebench.system import machine
from compilebench.worker import devices, tf32
from compilebench.worker.check.arithmetic import Jitter, JitterOptions
from compilebench.worker.check.draws import RowMajorDraws
from compilebench.worker.check.policy import POLICY
from compilebench.worker.compile import regions
from compilebench.worker.compile.source_code import compile_code, own_code
from compilebench.worker.script import sketches
from compilebench.worker.script.drift import Sketch, Step
from compilebench.worker.script.execution import Execution, Failure, Plan
from compilebench.worker.script.models import Compiling, Model
from compilebench.worker.script.steps import Unit
from compilebench.worker.script.uses import Mode, Use
from compilebench.worker.state.walk import tensors_in
from compilebench.worker.state.workload import Call
from compilebench.worker.supervised import SupervisedContext

PATIENCE_S = 5.0  # for which a script that has called its model enough gets to make an optimizer
ROOM_FOR_TWO = 2.5  # times the memory that one eager run took
TF32_ULPS = 2**13


@dataclass(frozen=True)
class Options:
    is_first: bool = False  # it is not yet known whether the script trains
    jitter: JitterOptions | None = None
    jitter_factor: int = 1  # times the usual size
    draws_row_major: bool = False
    # Given the uses at the end, it returns a result for some of them, by their index.
    check: Callable[["Following"], dict[int, Result]] | None = None


@dataclass(frozen=True)
class Followed:
    steps: list[Step]
    counts: dict[Unit, int]
    failure: Failure | None
    has_ended: bool  # by itself
    models: int
    uses: list[str]
    last_use: int | None  # that was being called when the script raised
    calls: int
    seen: set[tuple[str, bool]]
    trains: tuple[bool, ...]
    has_optimizer: bool
    compiles_itself: bool
    has_drawn: bool
    device: str
    fits_twice: bool
    no_regions: str  # why --regions has found none
    compile_code: str
    capture: Capture | None
    why_no_graph: str
    checked: dict[int, Result] = field(default_factory=dict)


class Following(Execution):
    def __init__(
        self, task: protocol.Measure, context: SupervisedContext, plan: Plan, options: Options
    ) -> None:
        super().__init__(task, context, plan)
        self.uses: dict[tuple[Model, Mode], Use] = {}
        self.uses_eager_rng = plan.draws and plan.unit is not Unit.CALL
        self._options = options
        self._trace: list[Step] = []
        self._given: dict[str, Sketch] | None = None
        self._losses: list[float] = []
        self._loss_eps = torch.finfo(torch.float32).eps
        self._last_use: Use | None = None
        self._jitter: Jitter | None = None
        self._enough_at = float("inf")
        self._has_ended = True

    def forward(self, model: Model, call: Call) -> Any:
        mode = Mode.now(model, self.device)
        use = self._last_use = self.uses.setdefault((model, mode), Use(model, mode, self.device))
        if self._options.check:
            use.keep(call)
        if self._given is None and self.plan.unit is not Unit.CALL:
            self._given = sketches.of_batch(call) | ({} if self.step else sketches.of_state([model], ()))
        compilation, backwards = self.compilation, self.steps.counts[Unit.BACKWARD]
        before = compilation.graph_runs, compilation.compiles
        with self._arithmetic():
            result = model.run(*call.args, **call.kwargs)
        use.is_compiled |= before != (compilation.graph_runs, compilation.compiles)
        if mode.has_grad and backwards == self.steps.counts[Unit.BACKWARD] and not use.trains:
            for node in (tensor.grad_fn for tensor in tensors_in(result) if tensor.grad_fn):
                node.register_prehook(use.note_training)
        if not mode.has_grad:
            self._last_use = None
        return result

    @contextlib.contextmanager
    def backward(self, roots: Any) -> Iterator[None]:
        tensors = tensors_in(roots)
        self._losses.append(sum(float(root.detach().real.sum()) for root in tensors))
        self._loss_eps = max([self._loss_eps, *(torch.finfo(root.dtype).eps for root in tensors)])
        with contextlib.nullcontext() if self.models.is_inside else self._arithmetic():
            yield

    def end_step(self) -> None:
        if self.plan.unit is not Unit.CALL:
            state = sketches.of_state(self.models.called, self.steps.optimizers)
            self._trace.append(Step(self._given or {}, tuple(self._losses), state, self._loss_eps))
        self._given, self._losses, self._last_use = None, [], None

    def look(self) -> None:
        counts = self.steps.counts
        is_done = self.step >= self.plan.steps and len(self.uses) >= len(self.plan.trains)
        is_done |= self.calls > self.plan.most_calls
        if self._options.is_first and not self.steps.has_optimizer:
            if counts[Unit.BACKWARD] or counts[Unit.CALL] < self.plan.steps:
                is_done |= counts[Unit.BACKWARD] >= self.plan.steps
            else:
                self._enough_at = min(self._enough_at, time.monotonic() + PATIENCE_S)
                is_done |= time.monotonic() > self._enough_at
        if is_done:
            self._has_ended = False
            self.finish()

    def report(self, failure: Failure | None) -> Followed:
        case, models, uses = self.task.case, self.models.called, list(self.uses.values())
        for use, trains in zip(uses, self.plan.trains, strict=False):  # this run may have stopped sooner
            use.trains |= trains
        blocks = [block for model in models for block in model.blocks]
        own = next((model.own_arguments for model in models if model.own_arguments is not None), None)
        is_own = self.plan.compiling is Compiling.AS_WRITTEN
        followed = Followed(
            self._trace,
            {unit: self.steps.counts[unit] for unit in Unit},
            failure,
            self._has_ended,
            len(models),
            list(map(str, uses)),
            uses.index(self._last_use) if self._last_use else None,
            self.calls,
            self.seen,
            tuple(use.trains for use in uses),
            self.steps.has_optimizer,
            bool(self.own_backends),
            self.has_drawn,
            self.device,
            self._fits_twice(),
            str(regions.refusal([model.modules for model in models], case.regions)) * (not blocks),
            own_code(case, own or {}) if is_own else compile_code(case, blocks, own),
            self.capture(),
            "" if self.compilation.graph_runs else self.compilation.why_no_graph(),
        )
        check = self._options.check
        return replace(followed, checked=check(self)) if check and not failure else followed

    @contextlib.contextmanager
    def _arithmetic(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self._options.draws_row_major:
                stack.enter_context(RowMajorDraws())  # type: ignore[no-untyped-call]
            if self._options.jitter:
                self._jitter = self._jitter or self._new_jitter(self._options.jitter)
                stack.enter_context(self._jitter)
            yield

    def _new_jitter(self, options: JitterOptions) -> Jitter:
        """Operands that are rounded to fewer bits are moved by about as much as that rounding."""
        precision, factor = self.task.case.operand_precision, self._options.jitter_factor
        ulps = (
            TF32_ULPS * (8 if precision == "bfloat16" else 1) * bool(precision or tf32.operators(self.device))
        )
        policy = replace(
            POLICY,
            jitter_ulps=max(ulps, factor * POLICY.jitter_ulps),
            half_jitter_ulps=min(factor, 2) * POLICY.half_jitter_ulps,
        )
        return Jitter(options, policy)

    def _fits_twice(self) -> bool:
        held = machine.peak_resident_bytes()
        return ROOM_FOR_TWO * held < self.task.memory_limit and devices.has_room(self.device, ROOM_FOR_TWO)
