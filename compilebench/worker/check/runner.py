"""Runs a case's calls, always from the same state and seed, and records all that a caller could see."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from compilebench.errors import UserError
from compilebench.records.case import Case
from compilebench.text import describe
from compilebench.worker import devices, internals, tf32
from compilebench.worker.check import calls, training
from compilebench.worker.check.arithmetic import (
    FLOATS,
    Float32Scalars,
    Jitter,
    JitterOptions,
    RoundedOperands,
    Rounding,
    Wider,
    widened,
)
from compilebench.worker.check.calls import Addition
from compilebench.worker.check.draws import RowMajorDraws
from compilebench.worker.check.offsets import observe_offsets
from compilebench.worker.check.policy import POLICY, Policy
from compilebench.worker.check.trace import EagerRun, Step, Trace
from compilebench.worker.compile.compilation import Compilation
from compilebench.worker.internals import dynamo
from compilebench.worker.perf import allocator
from compilebench.worker.state import inputs, snapshot
from compilebench.worker.state.rewind import rewinding
from compilebench.worker.state.snapshot import Found, Key, Observation, Role, Snapshot, observe
from compilebench.worker.state.tensors import Copier, storage_bytes
from compilebench.worker.state.walk import tensors_in
from compilebench.worker.state.workload import Call, Workload

LARGE_WEIGHTS = 2e8  # bytes with gradients, beyond which the heap is trimmed around a reference or jitter

Context = Callable[[], AbstractContextManager[Any]]


class CallError(Exception):
    """The model raised `cause` on the call with this index."""

    def __init__(self, index: int, cause: BaseException, compiled: bool = False) -> None:
        super().__init__(describe(cause))
        self.index = index
        self.cause = cause
        self.compiled = compiled


@dataclass(frozen=True)
class RunOptions:
    """How a run differs from the first eager one."""

    calls: int | None = None  # only this many
    widened_to: torch.dtype | None = None
    widens_lazily: bool = False  # each weight matrix is widened only while an operator uses it
    jitter: JitterOptions | None = None
    rounding: Rounding | None = None
    float32_scalars: bool = False
    reseeding: int = 0  # added to the case's seed

    @property
    def changes_arithmetic(self) -> bool:
        return bool(self.widened_to or self.jitter or self.rounding or self.float32_scalars)


PLAIN = RunOptions()


class Recording(NamedTuple):
    trace: Trace
    step: Step | None
    has_kinks: bool
    drew_random_numbers: bool
    own_backends: frozenset[str]
    generators: bytes  # their state at the end


class Contexts(NamedTuple):
    """What a run puts around each forward and each backward pass."""

    forward: tuple[Context, ...] = ()
    backward: tuple[Context, ...] = ()
    compiled: bool = False

    def with_innermost(self, context: Context) -> "Contexts":
        return Contexts((*self.forward, context), (*self.backward, context), self.compiled)


@dataclass(frozen=True, eq=False)
class Runner:
    case: Case
    given: Workload
    # For a model that cannot be rewound. Then `given` is only looked at, and each run builds its own.
    rebuild: Callable[[], AbstractContextManager[Workload]] | None = None
    refused: frozenset[Addition] = frozenset()  # by eager
    policy: Policy = POLICY
    tf32: tuple[str, ...] = ()  # the operators that may use it. It is switched off for the others
    has_own_backward: bool = False  # the model is a whole training step
    draws_row_major: bool = False  # random numbers are drawn in one order, whatever a tensor's layout
    choose: Callable[[Workload], tuple[Call, ...]] | None = None  # other calls, from the planned ones
    weights: Mapping[Key, torch.Tensor] = field(default_factory=dict)  # in place of the model's own

    @cached_property
    def plan(self) -> calls.CallPlan:
        return self._planned(self.given)

    @property
    def differentiates(self) -> bool:
        """Whether each call is followed by a backward pass of ours."""
        return self.case.training and not self.has_own_backward

    @property
    def workload(self) -> Workload:
        return self.plan.workload

    @cached_property
    def upstream(self) -> training.UpstreamGradients:
        return training.UpstreamGradients(self.case.seed)

    @cached_property
    def weight_bytes(self) -> int:
        return storage_bytes(tensors_in(self.given.model))

    @cached_property
    def dtype(self) -> torch.dtype:
        """The floating-point type that most of the weights and inputs have."""
        sizes: Counter[torch.dtype] = Counter()
        for tensor in tensors_in((self.given.model, self.given.calls[0])):
            if tensor.dtype.to_real() in FLOATS and not torch.nn.parameter.is_lazy(tensor):
                sizes[tensor.dtype.to_real()] += tensor.numel()
        return max(sizes, key=sizes.__getitem__, default=torch.float32)

    def record_eager(self, options: RunOptions = PLAIN) -> EagerRun:
        found = self.run(None, options, None, nullcontext)
        return EagerRun(
            trace=found.trace,
            changed=self.changed(found.trace, found.step),
            precision=calls.autocast_dtype(self.case) or self.dtype,
            step=found.step,
            has_data=inputs.has_data(self.workload.calls[0]),
            has_other_data=Addition.RESCALED_DATA not in self.refused,
            is_constant=self.given.is_constant,
            has_kinks=found.has_kinks,
            drew_random_numbers=found.drew_random_numbers,
            own_backends=found.own_backends,
            generators=found.generators,
            device=self.case.device,
            is_training=self.case.training or self.has_own_backward,
        )

    def record(
        self,
        eager: EagerRun,
        options: RunOptions = PLAIN,
        compilation: Compilation | None = None,
        watch: Context = nullcontext,
    ) -> Trace:
        """Any run after the first. `watch` is put around each pass of the first call."""
        return self.run(eager, options, compilation, watch).trace

    def changed(self, trace: Trace, step: Step | None) -> list[set[Key]]:
        """For each call, what it produced or altered."""
        stepped = step.parameters if step else {}
        return [
            {
                key
                for key, found in observation.items()
                if key.role not in (Role.EARLIER, Role.ALIAS)
                and found is not before.get(key)
                and found is not stepped.get(key)
            }
            for observation, before in zip(trace, self._before, strict=False)
        ]

    def run(
        self, eager: EagerRun | None, options: RunOptions, compilation: Compilation | None, watch: Context
    ) -> Recording:
        # A run with other arithmetic only shows how noisy eager's results are, so it records only those.
        only = eager.changed if eager and options.changes_arithmetic else None
        contexts, step, has_kinks = self._contexts(options, compilation), eager.step if eager else None, False
        before, trace = self._before, Trace()
        held: dict[Key, tuple[object, Snapshot]] = {}
        is_large = options.changes_arithmetic and self.weight_bytes * (4 if step else 1) > LARGE_WEIGHTS
        with (
            allocator.trimmed() if is_large else nullcontext(),
            self.stance(contexts.compiled) as backends,
            self.open(_copier(options), contexts.compiled) as workload,
        ):
            with _within((), 0, contexts.compiled):
                function = compilation.wrap(self.program(workload)) if compilation else workload.model
            if options.reseeding:
                devices.seed_everything(self.case.seed + options.reseeding)
            rng = devices.rng_state()
            for index, call in enumerate(workload.calls[: options.calls]):
                wanted = only[index] if only else None
                around = contexts if index else contexts.with_innermost(watch)
                with training.accumulated_gradients(workload.model if self.has_own_backward else None) as own:
                    outputs, observation = self.forward_and_backward(function, call, index, around, wanted)
                state = snapshot.find_state(workload.model)
                reachable = {**snapshot.find_inputs(call), **state}
                observation |= observe(
                    _among(reachable, wanted), before[index] | (step.parameters if step and index else {})
                )
                if wanted is None:
                    observation |= snapshot.aliases(outputs, reachable.items())
                    observation |= _earlier_outputs(outputs, observation, index, held)
                if self.has_own_backward:
                    # A compiler may take the whole backward pass into its graph, where no hook sees it.
                    unseen = training.accumulated_in(eager.trace[index]) if eager and compilation else {}
                    observation |= observe(training.gradients(training.trainable(reachable))) | (
                        own or unseen
                    )
                elif self.case.training:
                    has_kinks |= not eager and not index and training.has_kinks(outputs)
                    keep = partial(observe_offsets, eager.trace[index]) if eager and only else observe
                    if not index:
                        step, stepped = training.take_step(state, step, self.policy.step_size, keep)
                        observation |= stepped
                    observation |= training.take_gradients(training.trainable(reachable), keep)
                trace.append(observation)
            generators = devices.rng_state()
            return Recording(trace, step, has_kinks, generators != rng, frozenset(backends), generators)

    def forward_and_backward(
        self,
        function: Callable[..., Any],
        call: Call,
        index: int,
        contexts: Contexts,
        wanted: set[Key] | None,
    ) -> tuple[Found, Observation]:
        """Returns the outputs, and what they were between the two passes. Inference has only the first."""
        synchronise = devices.synchroniser(self.case.device)  # or a kernel's error would be raised later
        with _within(contexts.forward, index, contexts.compiled):
            result = function(*call.args, **call.kwargs)
            synchronise()
        outputs = snapshot.find_outputs(result)
        observation = observe(_among(outputs, wanted))
        if self.differentiates:
            with _within(contexts.backward, index, contexts.compiled):
                if not self.upstream.backward(outputs, index) and not contexts.compiled:
                    raise UserError("no output requires grad, so there is nothing to train")
                synchronise()
        return outputs, observation

    @contextlib.contextmanager
    def open(self, copier: Copier, compiled: bool) -> Iterator[Workload]:
        """The model and calls as they were at the start, for the body to use up."""
        with contextlib.ExitStack() as stack:
            workload = self.workload
            if self.rebuild:
                workload = self._planned(stack.enter_context(self.rebuild())).workload
            copies = self.in_order(inputs.rebuilt(workload.calls, copier, inputs.held_by(workload)))
            if compiled and self.case.varies_shapes:
                inputs.mark_varying_dimensions(copies, every=self.given.is_operator)
            stack.enter_context(rewinding(inputs.uncopied(workload), copier))
            state = snapshot.find_state(workload.model) if self.weights else {}
            for key, values in self.weights.items():
                state[key].detach().copy_(values)
            stack.enter_context(torch.set_grad_enabled(self.case.training or self.has_own_backward))
            stack.enter_context(tf32.only(self.case.device, self.tf32))
            devices.seed_everything(self.case.seed)
            yield Workload(workload.model, copies)

    def in_order(self, planned: tuple[Call, ...]) -> tuple[Call, ...]:
        return planned

    def program(self, workload: Workload) -> Workload:
        """What is compiled and timed."""
        return workload

    def step_under(self, mode: AbstractContextManager[Any], compilation: Compilation | None = None) -> None:
        """Make the first call in this process alone, and record nothing."""
        contexts = self._contexts(PLAIN, compilation)
        with self.stance(contexts.compiled), self.open(Copier(), contexts.compiled) as workload:
            function = compilation.wrap(workload) if compilation else workload.model
            with mode:
                Runner.forward_and_backward(self, function, workload.calls[0], 0, contexts, set())

    def uses_tf32(self) -> bool:
        """Whether the model has a float32 operator for which it is switched on."""
        if not self.tf32:
            return False
        mode = RoundedOperands(Rounding("tf32", self.tf32))
        with contextlib.suppress(CallError):
            self.step_under(mode)
            return mode.has_rounded
        return True

    @contextlib.contextmanager
    def stance(self, compiled: bool) -> Iterator[set[str]]:
        """Eager must not run a model's own compiled parts compiled. Yields the backends of those it meets."""
        backends: set[str] = set()
        needs_dynamo = Addition.WITHOUT_DYNAMO in self.refused
        eager: dict[str, Any] = {"force_backend": "eager"} if needs_dynamo else {"stance": "force_eager"}
        with (
            torch.compiler.set_stance(**({} if compiled else eager)),
            nullcontext() if compiled else dynamo.own_compiles_off(backends),
        ):
            yield backends

    def _planned(self, workload: Workload) -> calls.CallPlan:
        refused = self.refused | {Addition.INPUT_GRADIENTS} if self.has_own_backward else self.refused
        plan = calls.plan_calls(workload, self.case, refused)
        if not self.choose:
            return plan
        chosen = self.choose(plan.workload)
        return calls.CallPlan(replace(plan.workload, calls=chosen), (None,) * len(chosen))

    @cached_property
    def _before(self) -> list[Observation]:
        """For each call, its inputs and the model's state at the start."""
        state = observe({**snapshot.find_state(self.given.model), **self.weights}, copy=False)
        return [
            observe(snapshot.find_inputs(call), copy=False) | state
            for call in self.in_order(self.workload.calls)
        ]

    def _contexts(self, options: RunOptions, compilation: Compilation | None) -> Contexts:
        forward, backward, compiled = self._arithmetic(options, compilation)
        draws = (RowMajorDraws,) * self.draws_row_major
        return Contexts((*draws, *forward), (*draws, *backward), compiled)

    def _arithmetic(self, options: RunOptions, compilation: Compilation | None) -> Contexts:
        def autocast() -> AbstractContextManager[Any]:
            return calls.autocasting(self.case)

        if compilation:
            forward = compilation.metered, autocast, compilation.forward
            return Contexts(forward, (compilation.metered, compilation.backward), compiled=True)
        if options.widened_to:
            wider = Wider(options.widened_to, self.dtype).as_default
            return Contexts((wider,), (wider,))
        if options.jitter:
            jitter = Jitter(options.jitter, self.policy)
            return Contexts((autocast, lambda: jitter))
        if options.float32_scalars:
            return Contexts((autocast, Float32Scalars))
        rounding = (partial(RoundedOperands, options.rounding),) if options.rounding else ()
        return Contexts((*rounding, autocast), rounding)


class _LazilyWideningCopier(Copier):
    def data(self, tensor: torch.Tensor) -> torch.Tensor:
        is_matrix = isinstance(tensor, torch.nn.Parameter) and tensor.dim() > 1
        return Copier().data(tensor) if is_matrix else super().data(tensor)


def _copier(options: RunOptions) -> Copier:
    if not (wide := options.widened_to):
        return Copier()
    return (_LazilyWideningCopier if options.widens_lazily else Copier)(lambda dtype: widened(dtype, wide))


@contextlib.contextmanager
def _within(contexts: tuple[Context, ...], index: int, compiled: bool) -> Iterator[None]:
    try:
        with contextlib.ExitStack() as stack:
            for context in contexts:
                stack.enter_context(context())
            yield
    except (Exception, SystemExit) as error:
        raise CallError(index, error, compiled) from error


def _among(found: Found, wanted: set[Key] | None) -> Found:
    return found if wanted is None else {key: item for key, item in found.items() if key in wanted}


def _earlier_outputs(
    outputs: Found, observation: Observation, index: int, held: dict[Key, tuple[object, Snapshot]]
) -> Observation:
    """Add this call's outputs to `held`, and say of each one there whether it is still as it was returned."""
    if internals.cuda_graphs_in_use():  # they overwrite earlier outputs by design
        held.clear()
    for key, item in outputs.items():
        if isinstance(item, torch.Tensor | np.ndarray):
            held[Key(Role.EARLIER, f"{key.name} of call {index + 1}")] = item, observation[key]
    return {
        key: Snapshot("intact" if snapshot.same(then, snapshot.take(item)) else "overwritten")
        for key, (item, then) in held.items()
    }
