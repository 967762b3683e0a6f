"""A lane is one run through a case's calls, from the same state and seed as every other lane."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from compilebench.errors import UserError
from compilebench.records.case import Case
from compilebench.records.hooks import Hook
from compilebench.text import describe
from compilebench.worker import devices, internals
from compilebench.worker.check.arithmetic import FLOATS, Jitter, Tf32, Wider, widened
from compilebench.worker.check.calls import WITHOUT_DYNAMO, autocast_dtype, autocasting, write_script
from compilebench.worker.check.training import UpstreamGradients, step_rate, trainable
from compilebench.worker.compile.backends import Backend
from compilebench.worker.compile.compilation import Compilation, Own
from compilebench.worker.internals import dynamo
from compilebench.worker.perf import allocator
from compilebench.worker.state import inputs, snapshot
from compilebench.worker.state.rewind import rewinding
from compilebench.worker.state.snapshot import Found, Key, Observation, Role, Snapshot
from compilebench.worker.state.tensors import Copier, storage_bytes
from compilebench.worker.state.walk import tensors_in
from compilebench.worker.state.workload import Call, Workload

LARGE_WEIGHTS = 2e8  # bytes

Trace = list[Observation]  # one a call
Context = Callable[[], AbstractContextManager[Any]]
Rebuild = Callable[[], AbstractContextManager[Workload]]


class CallError(Exception):
    """The model raised `cause`."""

    def __init__(self, index: int, cause: BaseException) -> None:
        super().__init__(describe(cause))
        self.index = index
        self.cause = cause


class _MatrixSparingCopier(Copier):
    def data(self, tensor: torch.Tensor) -> torch.Tensor:
        is_matrix = isinstance(tensor, torch.nn.Parameter) and tensor.dim() > 1
        return Copier().data(tensor) if is_matrix else super().data(tensor)


@dataclass(frozen=True)
class Way:
    """How a lane runs the model."""

    copier: Copier = field(default_factory=Copier)
    forward: Context = nullcontext  # around each forward pass
    around: Context = nullcontext  # around each forward pass with its backward pass
    autocast: bool = True
    compilation: Compilation | None = None
    only: list[set[Key]] | None = None  # for each call, all that is worth writing down

    def wanted(self, found: Found, call: int) -> Found:
        only = self.only
        return found if only is None else {key: item for key, item in found.items() if key in only[call]}


class Lanes:
    def __init__(
        self, case: Case, workload: Workload, rebuild: Rebuild | None, refused: frozenset[str]
    ) -> None:
        """`rebuild` is for a model that cannot be rewound. Then `workload` is only looked at, never run."""
        self.case = case
        self.refused = refused
        self.script = write_script(workload, case, refused)
        self.workload = self.script.workload
        self.upstream = UpstreamGradients(case.seed)
        self.drew_random_numbers = False
        self.own_backends: set[str] = set()  # of the compiled functions that the model itself calls
        self.weight_bytes = storage_bytes(tensors_in(workload.model))
        self._rebuild = rebuild
        self._state = snapshot.observe(snapshot.find_state(workload.model), copy=False)
        self._inputs = [
            snapshot.observe(snapshot.find_inputs(call), copy=False) for call in self.workload.calls
        ]
        self._rate: float | None = None
        self._stepped: Observation = {}
        sizes: Counter[torch.dtype] = Counter()
        for tensor in tensors_in((workload.model, workload.calls[0])):
            if tensor.dtype.to_real() in FLOATS and not torch.nn.parameter.is_lazy(tensor):
                sizes[tensor.dtype.to_real()] += tensor.numel()
        self.dtype = max(sizes, key=sizes.__getitem__, default=torch.float32)
        self.precision = autocast_dtype(case) or self.dtype

    def eager(self) -> Trace:
        with dynamo.noting_backends(self.own_backends):
            return self._run(Way())

    def compilation(
        self, backend: Backend, clock: Callable[[], float], broken: frozenset[Hook]
    ) -> Compilation:
        """Once eager has run, and so has shown whether the model compiles anything itself."""
        own: Own = "none" if not self.own_backends else "kept" if self.case.as_written else "replaced"
        return Compilation(backend, clock, self.case.fullgraph, own, broken)

    def compiled(self, compilation: Compilation, calls: int | None = None) -> Trace:
        return self._run(
            Way(forward=compilation.forward, around=compilation.metered, compilation=compilation), calls
        )

    def wider(
        self, wide: torch.dtype, eager: Trace, calls: int | None, lean: bool, watch: Context = nullcontext
    ) -> Trace:
        """A `lean` lane leaves weight matrices narrow, and each is widened only while an operator uses it."""
        copier = (_MatrixSparingCopier if lean else Copier)(lambda dtype: widened(dtype, wide))
        mode = Wider(wide, self.dtype)
        way = Way(copier, forward=watch, around=mode.as_default, autocast=False, only=self.changed(eager))
        return self._run(way, calls)

    def jittered(self, jitter: Jitter, eager: Trace) -> Trace:
        return self._run(Way(forward=lambda: jitter, only=self.changed(eager)))

    def in_tf32(self, operators: tuple[str, ...], eager: Trace) -> Trace:
        return self._run(Way(around=lambda: Tf32(operators), only=self.changed(eager)))

    def changed(self, trace: Trace) -> list[set[Key]]:
        """For each call, what it produced or altered."""
        return [
            {
                key
                for key, seen in observation.items()
                if key.role not in (Role.EARLIER, Role.ALIAS)
                and all(seen is not start.get(key) for start in (self._state, self._stepped, given))
            }
            for observation, given in zip(trace, self._inputs, strict=False)
        ]

    @contextlib.contextmanager
    def open(self, copier: Copier, compiled: bool) -> Iterator[Workload]:
        """The model and calls as they were at the start, for the body to use up."""
        with contextlib.ExitStack() as stack:
            workload = self.workload
            if self._rebuild:
                workload = write_script(
                    stack.enter_context(self._rebuild()), self.case, self.refused
                ).workload
            calls = inputs.rebuilt(workload.calls, copier, inputs.held_by(workload))
            if compiled and self.case.varies_shapes:
                inputs.mark_varying_dimensions(calls)
            stack.enter_context(rewinding(inputs.uncopied(workload), copier))
            stack.enter_context(torch.set_grad_enabled(self.case.training))
            devices.seed_everything(self.case.seed)
            yield Workload(workload.model, calls)

    def program(self, workload: Workload) -> Workload:
        """What is compiled and timed."""
        return workload

    def step_under(self, mode: AbstractContextManager[Any]) -> None:
        """The first call, eagerly, with nothing written down."""
        with self.stance(compiled=False), self.open(Copier(), compiled=False) as workload, mode:
            Lanes._pass(self, Way(only=[set()]), workload.model, workload.calls[0], 0)

    def stance(self, compiled: bool) -> AbstractContextManager[Any]:
        """A model may hold compiled parts of its own, and eager must not run them compiled."""
        settings: dict[str, Any] = {}
        if not compiled:
            settings = (
                {"force_backend": "eager"} if WITHOUT_DYNAMO in self.refused else {"stance": "force_eager"}
            )
        stance: AbstractContextManager[Any] = torch.compiler.set_stance(**settings)
        return stance

    def _run(self, way: Way, count: int | None = None) -> Trace:
        compiled = way.compilation is not None
        if self.weight_bytes > LARGE_WEIGHTS:
            allocator.release()
        with self.stance(compiled), self.open(way.copier, compiled) as workload:
            function = way.compilation.wrap(self.program(workload)) if way.compilation else workload.model
            rng = devices.rng_state()
            trace: Trace = []
            held: dict[Key, tuple[object, Snapshot]] = {}
            for index, call in enumerate(workload.calls[:count]):
                trace.append(self._call(way, workload.model, function, call, index, held))
            self.drew_random_numbers |= devices.rng_state() != rng
        return trace

    def _call(
        self,
        way: Way,
        model: object,
        function: Callable[..., Any],
        call: Call,
        index: int,
        held: dict[Key, tuple[object, Snapshot]],
    ) -> Observation:
        outputs, observation = self._pass(way, function, call, index)
        state = snapshot.find_state(model)
        reachable = {**snapshot.find_inputs(call), **state}
        before = {**self._inputs[index], **self._state, **(self._stepped if index else {})}
        observation |= snapshot.observe(way.wanted(reachable, index), before)
        if way.only is None:
            observation |= snapshot.aliases(outputs, reachable.items())
            if internals.cuda_graphs_in_use():  # they overwrite earlier outputs by design
                held.clear()
            for key, item in outputs.items():
                if isinstance(item, torch.Tensor | np.ndarray):
                    held[Key(Role.EARLIER, f"{key.name} of call {index + 1}")] = item, observation[key]
            for key, (item, then) in held.items():
                observation[key] = Snapshot(
                    "intact" if snapshot.same(then, snapshot.see(item)) else "overwritten"
                )
        if self.case.training:
            leaves = trainable(reachable)
            gradients = {
                Key(Role.GRADIENT, f"gradient of {key.name}"): leaf.grad for key, leaf in leaves.items()
            }
            observation |= snapshot.observe(gradients)
            if index == 0:
                observation |= self._step(state)
            for leaf in leaves.values():
                leaf.grad = None
        return observation

    def _pass(
        self, way: Way, function: Callable[..., Any], call: Call, index: int
    ) -> tuple[Found, Observation]:
        """Forward and, in training, backward. Returns the outputs, and what they were between the two."""
        try:
            with way.around(), autocasting(self.case) if way.autocast else nullcontext(), way.forward():
                result = function(*call.args, **call.kwargs)
        except (Exception, SystemExit) as error:
            raise CallError(index, error) from error
        outputs = snapshot.find_outputs(result)
        observation = snapshot.observe(way.wanted(outputs, index))
        if self.case.training:
            try:
                with way.around(), way.compilation.backward() if way.compilation else nullcontext():
                    if not self.upstream.backward(outputs, index) and not way.compilation:
                        raise UserError("no output requires grad, so there is nothing to train")
            except (Exception, SystemExit) as error:
                raise CallError(index, error) from error
        return outputs, observation

    @torch.no_grad()
    def _step(self, state: Found) -> Observation:
        """Take an SGD step, then go on from the first lane's parameters.

        Left with their own, lanes would drift apart and later calls would compare different models.
        """
        parameters = trainable(state)
        if not parameters:
            return {}
        if self._rate is None:
            self._rate = step_rate(list(parameters.values()))
        torch.optim.SGD(parameters.values(), lr=self._rate).step()
        stepped = snapshot.observe(parameters)
        self._stepped = self._stepped or stepped
        for key, parameter in parameters.items():
            if key in self._stepped and (values := self._stepped[key].values) is not None:
                (torch.view_as_real(parameter) if parameter.is_complex() else parameter).copy_(values)
        return {
            Key(Role.STEPPED, f"{key.name} after an optimizer step"): seen for key, seen in stepped.items()
        }
