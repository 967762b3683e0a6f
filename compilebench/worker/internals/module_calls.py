"""Takes over the calls of modules, through the attribute that `Module.compile` uses.

A forward hook would not do: it cannot replace the call, and Dynamo would trace it.
"""

import functools
from collections.abc import Callable
from typing import Any

from torch import nn
from torch._dynamo.eval_frame import OptimizedModule

ATTRIBUTE = "_compiled_call_impl"


class Hooks:
    """They take effect at `install`, and give way to a `compile()` that a module gets meanwhile."""

    def __init__(self) -> None:
        self._for_all: Callable[..., Any] | None = None
        self._for_each: dict[nn.Module, Callable[..., Any]] = {}

    def set_for_all(self, hook: Callable[..., Any] | None) -> None:
        """`hook` gets the module, and then the call's arguments."""
        self._for_all = hook and (lambda module, /, *args, **kwargs: hook(module, *args, **kwargs))

    def set_for(self, module: nn.Module, hook: Callable[..., Any]) -> None:
        self._for_each[module] = _Hook(hook)

    def install(self) -> None:
        if self._for_all:
            setattr(nn.Module, ATTRIBUTE, self._for_all)
        for module, hook in self._for_each.items():
            vars(module).setdefault(ATTRIBUTE, hook)

    def remove(self) -> None:
        if getattr(nn.Module, ATTRIBUTE):  # each change to the class slows the next use of every module
            setattr(nn.Module, ATTRIBUTE, None)
        for module, hook in self._for_each.items():
            if vars(module).get(ATTRIBUTE) is hook:
                del vars(module)[ATTRIBUTE]


class _Hook(functools.partial[Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the module, or a file that holds it, gets None."""
        return type(None), ()


def without_hooks(module: nn.Module) -> Callable[..., Any]:
    return module._call_impl


def rest_of_call(module: nn.Module) -> Callable[..., Any]:
    """What is left of a module's call when a hook gets it. A `__call__` of its own has begun already."""
    is_usual = type(module).__call__ is nn.Module.__call__ or isinstance(module, OptimizedModule)
    return module if is_usual else functools.partial(nn.Module.__call__, module)
