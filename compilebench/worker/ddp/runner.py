"""Lanes that every rank runs together. Rank 0 alone decides which, and judges what all of them saw."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from compilebench.records.case import Case
from compilebench.records.result import NOT_APPLICABLE
from compilebench.worker.check.arithmetic import Jitter
from compilebench.worker.check.runner import CallError, Context, Lanes, Rebuild, Trace, Way
from compilebench.worker.check.training import UpstreamGradients
from compilebench.worker.compile.compilation import Compilation
from compilebench.worker.ddp import group
from compilebench.worker.state.snapshot import Found, Key, Observation, Role
from compilebench.worker.state.tensors import Copier
from compilebench.worker.state.workload import Call, SkipError, Workload

REPORTED = (Role.OUTPUT, Role.GRADIENT)  # by the other ranks


class RankError(Exception):
    """The model raised on another rank."""


class RankLanes(Lanes):
    """Each rank starts at another of the calls, so that at every step they have different data."""

    def __init__(
        self, case: Case, workload: Workload, rebuild: Rebuild | None, refused: frozenset[str]
    ) -> None:
        model = workload.model
        if not isinstance(model, torch.nn.Module) or not any(p.requires_grad for p in model.parameters()):
            raise SkipError(f"{NOT_APPLICABLE}: DDP needs a module with parameters to train")
        if rebuild:
            raise SkipError(f"{NOT_APPLICABLE}: DDP needs a module with no lazy parameter or iterator")
        self._rank = distributed.get_rank()
        super().__init__(case, workload, rebuild, refused)
        self.upstream = UpstreamGradients(case.seed + self._rank)
        self._inputs = self._rotated(self._inputs)
        self._model = model
        self._leaves_some_unused = False
        self._distributed: DistributedDataParallel | None = None

    @contextlib.contextmanager
    def open(self, copier: Copier, compiled: bool) -> Iterator[Workload]:
        with super().open(copier, compiled) as workload:
            yield replace(workload, calls=self._rotated(workload.calls))

    def program(self, workload: Workload) -> Workload:
        if self._distributed is None:
            self._distributed = DistributedDataParallel(
                self._model, broadcast_buffers=False, find_unused_parameters=self._leaves_some_unused
            )
        return replace(workload, model=self._distributed)

    def _rotated(self, items: Any) -> Any:
        start = self._rank % len(items)
        return items[start:] + items[:start]

    def _pass(
        self, way: Way, function: Callable[..., Any], call: Call, index: int
    ) -> tuple[Found, Observation]:
        if way.compilation:
            return super()._pass(way, function, call, index)
        try:
            done = super()._pass(way, function, call, index)
        except CallError as error:
            group.exchange(str(error))
            raise
        for rank, complaint in enumerate(group.exchange("")):
            if complaint:
                raise CallError((index + rank) % len(self._inputs), RankError(f"rank {rank}: {complaint}"))
        parameters: list[torch.Tensor] = [p for p in self._model.parameters() if p.requires_grad]
        self._leaves_some_unused |= group.average_gradients(parameters)
        return done


class LeadingLanes(RankLanes):
    def __init__(
        self, case: Case, workload: Workload, rebuild: Rebuild | None, refused: frozenset[str]
    ) -> None:
        super().__init__(case, workload, rebuild, refused)
        group.order(("start", refused))

    def eager(self) -> Trace:
        group.order(("eager",))
        return _with_other_ranks(super().eager())

    def compiled(self, compilation: Compilation, calls: int | None = None) -> Trace:
        group.order(("compiled", calls))
        return _with_other_ranks(super().compiled(compilation, calls))

    def wider(
        self,
        wide: torch.dtype,
        eager: Trace,
        calls: int | None,
        lean: bool,
        watch: Context = contextlib.nullcontext,
    ) -> Trace:
        group.order(("wider", wide, calls, lean))
        return _with_other_ranks(super().wider(wide, eager, calls, lean, watch))

    def jittered(self, jitter: Jitter, eager: Trace) -> Trace:
        group.order(("jittered", jitter.settings))
        return _with_other_ranks(super().jittered(jitter, eager))

    def in_tf32(self, operators: tuple[str, ...], eager: Trace) -> Trace:
        group.order(("in_tf32", operators))
        return _with_other_ranks(super().in_tf32(operators, eager))


def report(trace: Trace) -> None:
    group.collect([{key: seen for key, seen in call.items() if key.role in REPORTED} for call in trace])


def _with_other_ranks(trace: Trace) -> Trace:
    for rank, theirs in enumerate(group.collect(Trace())):
        for ours, observation in zip(trace, theirs, strict=False):
            ours |= {Key(key.role, f"{key.name} on rank {rank}"): seen for key, seen in observation.items()}
    return trace
