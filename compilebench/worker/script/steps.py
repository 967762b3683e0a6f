"""Tells where each of a script's steps ends."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from enum import StrEnum
from typing import Any
from unittest import mock

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from compilebench.worker.internals.dynamo import untraced
from compilebench.worker.state.walk import Unwalked


class Unit(StrEnum):
    """What ends a step."""

    OPTIMIZER = "optimizer steps"
    BACKWARD = "backward passes"  # where the script updates its weights by hand
    CALL = "calls"


class Steps(Unwalked):
    """Where several optimizers or models take turns, a step is one round of them all."""

    def __init__(self, unit: Unit) -> None:
        self.counts: Counter[Unit] = Counter()
        self.optimizers: list[Optimizer] = []  # that have stepped
        self.has_optimizer = False
        self._unit = unit
        self._reported = 0
        self._leaders: dict[Unit, object] = {}  # that ended the last step
        self._followers: dict[Unit, set[object]] = {unit: set() for unit in Unit}

    def count(self, unit: Unit, by: object = None) -> None:
        if self._leaders.setdefault(unit, by) is by or by in self._followers[unit]:
            self._leaders[unit] = by
            self._followers[unit].clear()
            self.counts[unit] += 1
        else:
            self._followers[unit].add(by)

    def has_just_ended(self) -> bool:
        """True once for each step. Several that end within one call of a model count as one."""
        earlier, self._reported = self._reported, self.counts[self._unit]
        return self._reported > earlier

    @contextlib.contextmanager
    def watching(
        self, around_backward: Callable[[Any], AbstractContextManager[Any]], afterwards: Callable[[], None]
    ) -> Iterator[None]:
        """`around_backward` gets the pass's roots. `afterwards` follows each pass and each optimizer step."""
        initialise, backward, depth = Optimizer.__init__, torch.autograd.backward, [0]

        def noting(optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
            self.has_optimizer = True
            initialise(optimizer, *args, **kwargs)

        def counted(tensors: Any, *args: Any, **kwargs: Any) -> None:
            if depth[0]:  # reentrant checkpointing starts a pass within the pass
                return backward(tensors, *args, **kwargs)
            depth[0] += 1
            try:
                with around_backward(tensors):
                    backward(tensors, *args, **kwargs)
            finally:
                depth[0] -= 1
            self.count(Unit.BACKWARD)
            return afterwards()

        def stepped(optimizer: Optimizer, *_: object) -> None:
            if optimizer not in self.optimizers:
                self.optimizers.append(optimizer)
            self.count(Unit.OPTIMIZER, optimizer)
            afterwards()

        with (
            mock.patch.object(Optimizer, "__init__", noting),
            mock.patch.object(torch.autograd, "backward", untraced(counted)),
            register_optimizer_step_post_hook(untraced(stepped)),
        ):
            yield
