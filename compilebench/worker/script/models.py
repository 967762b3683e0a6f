"""Finds the models that a script calls, and stands between the script and each of them.

A model is an outermost call of something compiled, or of a module that has parameters.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any
from unittest import mock

import torch
from torch import nn

from compilebench.records.case import Case
from compilebench.worker import internals
from compilebench.worker.check.calls import autocast_dtype, autocasting
from compilebench.worker.check.policy import HALF
from compilebench.worker.compile import compiler_options, regions
from compilebench.worker.compile.backends import Backend
from compilebench.worker.internals import dynamo, module_calls
from compilebench.worker.state.walk import Unwalked, leave_out_trainers
from compilebench.worker.state.workload import Call


class Compiling(Enum):
    NOTHING = auto()
    AS_WRITTEN = auto()  # what the script compiles
    WHOLE = auto()  # each model
    REGIONS = auto()  # the blocks of each model


@dataclass(eq=False)
class Model(Unwalked):
    name: str
    plain: Callable[..., Any]
    run: Callable[..., Any]  # compiled, if it is to be
    own_arguments: Mapping[str, Any] | None = None  # that the script gave to torch.compile for it
    modules: list[nn.Module] = field(default_factory=list)  # that it holds, or was first called with
    blocks: list[nn.Module] = field(default_factory=list)
    calls: int = 0


Observer = Callable[[Model, Call], Any]  # makes the call, and returns its result


class Models(Unwalked):
    def __init__(
        self, case: Case, backend: Backend, compiling: Compiling, observer: Observer, expected: int | None
    ) -> None:
        """Once `expected` models have been called, no more are looked for, which costs time on each call."""
        self.called: list[Model] = []
        self.is_inside = False  # of a model's call
        self._case = case
        self._backend = backend
        self._compiling = compiling
        self._observer = observer
        self._expected = expected
        self._compile = torch.compile
        self._own_arguments: dict[int, Mapping[str, Any]] = {}  # by the id of a compiled module
        self._main_has_called = False
        self._hooks = module_calls.Hooks()
        self._on_return: Callable[[], None] = lambda: None

    @contextlib.contextmanager
    def watching(self, on_return: Callable[[], None]) -> Iterator[None]:
        """`on_return` is called after each model's call. Afterwards, models run as they do within a call."""
        self._on_return = on_return
        self._hooks.set_for_all(self._on_unknown_module)
        os.register_at_fork(after_in_child=self._enter)  # a data loader's workers call no model of interest
        self._leave()

        @functools.wraps(self._compile)
        def compile(model: Any = None, **arguments: Any) -> Any:
            if dynamo.is_torchs_own_compile(sys._getframe(1)) or arguments.get("disable"):
                return self._compile(model, **arguments)
            if model is None:
                return functools.partial(self._scripts_compile, **arguments)
            return self._scripts_compile(model, **arguments)

        with mock.patch.object(torch, "compile", compile):
            yield
        self._enter()

    def _scripts_compile(self, model: Any, **own: Any) -> Any:
        compiled: Any = self._compiler(own)(model)
        if isinstance(model, type):
            return compiled
        if isinstance(compiled, nn.Module):
            self._own_arguments[id(compiled)] = own
            if self._compiling is Compiling.REGIONS:
                compiled.forward = model.__call__
            return compiled
        run = model if self._compiling is Compiling.REGIONS else compiled
        found = Model(getattr(getattr(model, "__self__", model), "__name__", _owner(model)), model, run, own)

        def outermost(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or self.is_inside or self._is_other_thread():
                return run(*args, **kwargs)
            return self._call(found, *args, **kwargs)

        dynamo.never_trace(outermost.__code__)
        return functools.wraps(run)(outermost)

    def _compiler(self, own: Mapping[str, Any]) -> Callable[[Any], Any]:
        if self._compiling is Compiling.NOTHING:  # Dynamo is off, so fullgraph would find no graph
            return functools.partial(self._compile, **{**own, "fullgraph": False})
        arguments = compiler_options.compile_arguments(self._case, own)
        if not self._case.as_written:
            arguments["backend"] = self._backend
        return functools.partial(self._compile, **arguments)

    def _on_unknown_module(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        plain, own = dynamo.uncompiled(module), self._own_arguments.get(id(module))
        if (
            (plain is module and next(module.parameters(), None) is None)
            or _is_recomputing()
            or self._is_other_thread()
        ):
            return module_calls.without_hooks(module)(*args, **kwargs)
        is_block = type(plain).__name__ == self._case.regions
        if self._compiling is Compiling.WHOLE or (self._compiling is Compiling.REGIONS and is_block):
            run = self._compiler(own or {})(dynamo.compilable(module_calls.rest_of_call(plain)))
        else:
            run = module_calls.rest_of_call(module)
        if self._case.channels_last:
            module.to(memory_format=torch.channels_last)
        model = Model(type(plain).__name__, plain, run, own)
        self._hooks.set_for(module, functools.partial(self._on_known_module, module, model))
        return self._call(model, *args, **kwargs)

    def _on_known_module(self, module: nn.Module, model: Model, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_other_thread():
            return module_calls.without_hooks(module)(*args, **kwargs)
        return self._call(model, *args, **kwargs)

    def _is_other_thread(self) -> bool:
        """Once the main thread has called a model, any other's calls are left alone."""
        return self._main_has_called and not _is_main_thread() and not _is_recomputing()

    def _call(self, model: Model, /, *args: Any, **kwargs: Any) -> Any:
        self._main_has_called |= _is_main_thread()
        self._enter()
        try:
            if not model.calls and model not in self.called:
                self._meet(model, Call(args, kwargs))
            with autocasting(self._case):
                if _is_recomputing():
                    return model.run(*args, **kwargs)
                result = self._observer(model, Call(args, kwargs))
        finally:
            self._leave()
        self._on_return()
        return (
            internals.tree_map_only(torch.Tensor, _widened, result) if autocast_dtype(self._case) else result
        )

    def _meet(self, model: Model, call: Call) -> None:
        self.called.append(model)
        if len(self.called) == self._expected:
            self._hooks.set_for_all(None)
        leave_out_trainers(model.plain)
        model.modules = regions.modules_in((model.plain, call))
        if self._case.regions:
            model.blocks = regions.find((model.plain, call), self._case.regions)
        for block in model.blocks if self._compiling is Compiling.REGIONS else ():
            if block is not model.plain:
                dynamo.compile_in_place(block, self._compiler(model.own_arguments or {}))

    def _enter(self) -> None:
        self.is_inside = True
        self._hooks.remove()

    def _leave(self) -> None:
        self.is_inside = False
        self._hooks.install()


def _is_recomputing() -> bool:
    """Activation checkpointing calls modules again during the backward pass."""
    return internals.running_autograd_node() is not None


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _owner(function: Any) -> str:
    return type(getattr(function, "__self__", function)).__name__


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    """The code after the model is outside the autocast that the case adds, and expects float32."""
    return tensor.float() if tensor.dtype in HALF else tensor
