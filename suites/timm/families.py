"""The member of each timm family that has the fewest parameters. A family is one of timm's modules."""

import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from torch.overrides import TorchFunctionMode

MEASURED = Path(__file__).with_name("families.toml")


class Member(NamedTuple):
    params: int
    name: str


class _Uninitialised(TorchFunctionMode):
    """Skips in-place operators on meta tensors, which take most of the time to build a model there."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        is_in_place = func.__name__.endswith("_") and not func.__name__.endswith("__")
        if is_in_place and isinstance(target, torch.Tensor) and target.is_meta:
            return target
        return func(*args, **kwargs)


def recorded() -> dict[str, Member]:
    return {family: Member(**row) for family, row in tomllib.loads(MEASURED.read_text()).items()}


def smallest(known: Mapping[str, Member]) -> dict[str, Member]:
    """Only a family that is not `known`, or that has lost its known member, is measured."""
    found = {}
    for family in timm.list_modules():
        names = timm.list_models(module=family)
        if family in known and known[family].name in names:
            found[family] = known[family]
        elif names:
            found[family] = min(map(_measured, names))
    return found


def _measured(name: str) -> Member:
    with torch.device("meta"), _Uninitialised():
        model = timm.create_model(name)
    return Member(sum(parameter.numel() for parameter in model.parameters()), name)
