"""A model and the calls to make on it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from compilebench.errors import UserError
from compilebench.measure import internals

CHECKED_CALLS = 3  # at least this many, on different inputs


class SkipError(Exception):
    """A loader leaves the case out on purpose. The message says why."""


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, inputs: object) -> "Call":
        if isinstance(inputs, torch.Tensor):
            return cls((inputs,), {})
        if isinstance(inputs, tuple | list):
            return cls(tuple(inputs), {})
        if isinstance(inputs, Mapping):
            return cls((), dict(inputs))
        raise UserError(f"a call's inputs must be a tuple or a dict, not {type(inputs).__name__}")


@dataclass(frozen=True)
class Workload:
    model: Callable[..., Any]
    calls: tuple[Call, ...]
    varied: bool = False  # the calls already bring enough different data
    batch_size: int | None = None  # set by a loader, whose inputs are then never cut or repeated to fit
    tokens: int | None = None  # that the first call processes
    is_overhead: bool = False  # it does next to no work, to show what a call itself costs
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: object, inputs: Iterable[object], batch_size: int | None = None) -> "Workload":
        if not callable(model):
            raise UserError(f"the model must be a module or another callable, not {type(model).__name__}")
        return cls(internals.uncompiled(model), tuple(map(Call.of, inputs)), batch_size=batch_size)

    @classmethod
    def drawn(cls, model: object, draw: Callable[[], object], batch_size: int) -> "Workload":
        """`draw` returns one call's inputs, different each time."""
        return replace(cls.of(model, [draw() for _ in range(CHECKED_CALLS)], batch_size), varied=True)

    @classmethod
    def built_by(cls, build: Callable[[], object]) -> "Workload":
        built = build()
        if not isinstance(built, tuple | list) or len(built) < 2:
            raise UserError(f"build() must return (model, inputs, *later_inputs), not {type(built).__name__}")
        return cls.of(built[0], built[1:])
