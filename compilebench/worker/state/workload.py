"""A model and the calls to make on it."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

from compilebench.errors import UserError
from compilebench.records.result import Skip
from compilebench.worker.internals import dynamo
from compilebench.worker.state.walk import tensors_in

CHECKED_CALLS = 3  # at least this many, on different inputs
ONE_CALL = (torch.Tensor, np.ndarray, tuple, list, Mapping)


class SkipError(Exception):
    """The case is left out on purpose. The message says why."""

    def __init__(self, why: str, kind: Skip = Skip.UNAVAILABLE) -> None:
        super().__init__(kind.reason(why))
        self.kind = kind


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, inputs: object) -> "Call":
        if isinstance(inputs, torch.Tensor | np.ndarray):
            return cls((inputs,), {})
        if isinstance(inputs, tuple | list):
            return cls(tuple(inputs), {})
        if isinstance(inputs, Mapping):
            return cls((), dict(inputs))
        raise UserError(
            f"a call's inputs must be a tuple, a dict or an iterable of batches, not {type(inputs).__name__}"
        )


@dataclass(frozen=True)
class Workload:
    model: Callable[..., Any]
    calls: tuple[Call, ...]
    varied: bool = False  # the calls already bring enough different data
    is_part: bool = False  # triage has cut it from a model, whose weights may be of any kind
    is_as_called: bool = False  # by a script, so its modules keep their modes and its inputs their flags
    batch_size: int | None = None  # set by a loader, whose inputs are then never cut or repeated to fit
    tokens: int | None = None  # that the first call processes
    is_overhead: bool = False  # it does next to no work, to show what a call itself costs
    is_operator: bool = False  # each call holds several samples of one, in the dtypes that they must keep
    is_constant: bool = False  # the loader has shown that the result does not depend on the inputs' values
    refusals: tuple["Workload", ...] = ()  # each with one call on which eager is meant to raise
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: object, inputs: Iterable[object], batch_size: int | None = None) -> "Workload":
        if not callable(model):
            raise UserError(f"the model must be a module or another callable, not {type(model).__name__}")
        return cls(model, tuple(map(Call.of, inputs)), batch_size=batch_size)

    @classmethod
    def given(cls, model: Any, inputs: Iterable[object]) -> "Workload":
        """From a user, each of whose `inputs` may be one call's arguments or an iterable of batches."""
        workload = cls.of(model, ())
        calls: list[Call] = []
        unused: set[str] = set()
        for item in inputs:
            if isinstance(item, Iterable) and _holds_batches(item, model):
                fitted = [_fitted(batch, model) for batch in islice(item, CHECKED_CALLS)]
                if not fitted:
                    raise UserError(f"the {type(item).__name__} of inputs has no batch")
                calls += [call for call, _ in fitted]
                unused.update(*(parts for _, parts in fitted))
            else:
                calls.append(Call.of(item))
        note = f"the model has no argument for {', '.join(sorted(unused))} of each batch, which is left out"
        return replace(workload, calls=tuple(calls), notes=(note,) * bool(unused))

    def parameter_count(self) -> int | None:
        """None if some are lazy."""
        parameters = [tensor for tensor in tensors_in(self.model) if isinstance(tensor, torch.nn.Parameter)]
        is_lazy = any(map(torch.nn.parameter.is_lazy, parameters))
        return None if is_lazy else sum(parameter.numel() for parameter in parameters)

    @classmethod
    def drawn(cls, model: object, draw: Callable[[], object], batch_size: int) -> "Workload":
        """`draw` returns one call's inputs, different each time."""
        return replace(cls.of(model, [draw() for _ in range(CHECKED_CALLS)], batch_size), varied=True)

    @classmethod
    def built_by(cls, build: Callable[[], object]) -> "Workload":
        built = build()
        if not isinstance(built, tuple | list) or len(built) < 2:
            raise UserError(f"build() must return (model, inputs, *later_inputs), not {type(built).__name__}")
        return cls.given(built[0], built[1:])


def _holds_batches(inputs: Iterable[object], model: Callable[..., Any]) -> bool:
    """A list is one call's arguments, unless it is a list of tuples or the model cannot take so many."""
    if isinstance(inputs, list) and inputs:
        return all(isinstance(item, tuple) for item in inputs) or not _takes(model, *inputs)
    return not isinstance(inputs, (*ONE_CALL, str, bytes))


def _fitted(batch: object, model: Callable[..., Any]) -> tuple[Call, list[str]]:
    """A batch as a call, and the parts of it, such as labels, for which the model has no argument."""
    args, kwargs = Call.of(batch) if isinstance(batch, ONE_CALL) else Call((batch,), {})
    count = max(count for count in range(len(args) + 1) if _takes(model, *args[:count]))
    named = {key: value for key, value in kwargs.items() if _takes(model, **{str(key): value})}
    if kwargs and not named:  # the model takes the dict itself
        return Call((batch,), {}), []
    unused = [f"item {place}" for place in range(count, len(args))]
    return Call(args[:count], named), unused + [repr(key) for key in kwargs if key not in named]


def _takes(model: Callable[..., Any], /, *args: object, **kwargs: object) -> bool:
    model = dynamo.uncompiled(model)
    try:
        inspect.signature(model.forward if isinstance(model, torch.nn.Module) else model).bind_partial(
            *args, **kwargs
        )
    except TypeError:
        return False
    except ValueError:  # a built-in function, which has no signature
        pass
    return True
