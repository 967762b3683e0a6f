"""Runs that every rank makes together. Rank 0 alone decides which, and judges what all of them saw."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from compilebench.records.result import Skip
from compilebench.worker.check.runner import CallError, Context, Contexts, Recording, Runner, RunOptions
from compilebench.worker.check.trace import EagerRun
from compilebench.worker.check.training import UpstreamGradients
from compilebench.worker.compile.compilation import Compilation
from compilebench.worker.ddp import group
from compilebench.worker.state.snapshot import Found, Key, Observation, Role
from compilebench.worker.state.workload import Call, SkipError, Workload

REPORTED = (Role.OUTPUT, Role.GRADIENT)  # by the other ranks


class RankError(Exception):
    """The model raised on another rank."""


@dataclass(frozen=True, eq=False)
class RankRunner(Runner):
    # For each uncompiled call so far, whether some rank left some parameter unused.
    _left_unused: list[bool] = field(default_factory=list)

    def __post_init__(self) -> None:
        model = self.given.model
        if not isinstance(model, torch.nn.Module) or not any(p.requires_grad for p in model.parameters()):
            raise SkipError("DDP needs a module with parameters to train", Skip.NOT_APPLICABLE)
        if self.rebuild:
            raise SkipError("DDP needs a module with no lazy parameter or iterator", Skip.NOT_APPLICABLE)

    @cached_property
    def upstream(self) -> UpstreamGradients:
        return UpstreamGradients(self.case.seed + distributed.get_rank())

    @cached_property
    def wrapped(self) -> DistributedDataParallel:
        unused = any(self._left_unused)
        return DistributedDataParallel(
            self.given.model, broadcast_buffers=False, find_unused_parameters=unused
        )

    def program(self, workload: Workload) -> Workload:
        return replace(workload, model=self.wrapped)

    def in_order(self, planned: tuple[Call, ...]) -> tuple[Call, ...]:
        """Each rank starts at another of the calls, so that at every step they have different data."""
        start = distributed.get_rank() % len(planned)
        return planned[start:] + planned[:start]

    def run(
        self, eager: EagerRun | None, options: RunOptions, compilation: Compilation | None, watch: Context
    ) -> Recording:
        first = "record eager", self.refused, self.tf32
        group.lead(("record", options, compilation is not None) if eager else first)
        recording = super().run(eager, options, compilation, watch)
        reported = [
            {key: item for key, item in call.items() if key.role in REPORTED} for call in recording.trace
        ]
        for rank, theirs in enumerate(group.collect(reported if distributed.get_rank() else [])):
            for ours, observation in zip(recording.trace, theirs, strict=False):
                ours |= {
                    Key(key.role, f"{key.name} on rank {rank}"): item for key, item in observation.items()
                }
        return recording

    def forward_and_backward(
        self,
        function: Callable[..., Any],
        call: Call,
        index: int,
        contexts: Contexts,
        wanted: set[Key] | None,
    ) -> tuple[Found, Observation]:
        """An uncompiled run averages its gradients without DDP, which is part of what is tested."""
        if contexts.compiled:
            return super().forward_and_backward(function, call, index, contexts, wanted)
        try:
            done = super().forward_and_backward(function, call, index, contexts, wanted)
        except CallError as error:
            group.exchange(str(error))
            raise
        for rank, complaint in enumerate(group.exchange("")):
            if complaint:
                raise CallError(
                    (index + rank) % len(self.workload.calls), RankError(f"rank {rank}: {complaint}")
                )
        assert isinstance(self.given.model, torch.nn.Module)
        parameters: list[torch.Tensor] = [p for p in self.given.model.parameters() if p.requires_grad]
        self._left_unused.append(group.average_gradients(parameters))
        return done
