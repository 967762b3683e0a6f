"""Functions that do next to no work, so that their time is what a call costs."""

from collections.abc import Callable
from types import MappingProxyType
from typing import Any

import torch

ARGUMENTS = 100
SIZE = 8


class Plain(torch.Tensor):
    pass


class Intercepting(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return super().__torch_function__(func, types, args, kwargs or {})  # type: ignore[no-untyped-call]


def increment(tensor: torch.Tensor) -> torch.Tensor:
    return tensor + 1


def stack(*tensors: torch.Tensor) -> torch.Tensor:
    return torch.stack(tensors)


def _one(kind: type[torch.Tensor]) -> Callable[[], object]:
    return lambda: torch.randn(SIZE).as_subclass(kind)


# Each function, with a way to draw its arguments.
CALLS: MappingProxyType[str, tuple[Callable[..., Any], Callable[[], object]]] = MappingProxyType(
    {
        "trivial": (increment, _one(torch.Tensor)),
        "many_arguments": (stack, lambda: [torch.randn(SIZE) for _ in range(ARGUMENTS)]),
        "tensor_subclass": (increment, _one(Plain)),
        "torch_function": (increment, _one(Intercepting)),
    }
)
