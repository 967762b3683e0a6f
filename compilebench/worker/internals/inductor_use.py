"""Observes whether Inductor is called, and whether its C++ compiler is why it failed."""

import functools
import importlib.machinery
import subprocess
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any
from unittest import mock

MODULE = "torch._inductor.compile_fx"
# Most callers enter through the first, and every graph that Inductor compiles passes through the second.
FUNCTIONS = ("compile_fx", "_compile_fx_inner")


def on_first_call(notify: Callable[[], None]) -> None:
    """Inductor takes seconds to import, so the hook goes in only when something else imports it."""
    if MODULE in sys.modules:
        _hook(sys.modules[MODULE], functools.cache(notify))
    else:
        sys.meta_path.insert(0, _Finder(functools.cache(notify)))


class _Finder:
    def __init__(self, notify: Callable[[], None]) -> None:
        self._notify = notify

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        if name != MODULE or not (spec := importlib.machinery.PathFinder.find_spec(name, path)):
            return None
        assert spec.loader
        execute = spec.loader.exec_module

        def execute_and_hook(module: ModuleType) -> None:
            execute(module)
            _hook(module, self._notify)

        mock.patch.object(spec.loader, "exec_module", execute_and_hook).start()
        return spec


def _hook(module: ModuleType, notify: Callable[[], None]) -> None:
    def notifying(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            notify()
            return function(*args, **kwargs)

        return call

    for name in FUNCTIONS:
        if hasattr(module, name):
            setattr(module, name, notifying(getattr(module, name)))
        else:  # this torch has renamed it, so the import has to count as a call
            notify()


def is_build_error(error: BaseException | None) -> bool:
    """Whether a C or C++ compiler failed, here or in an exception that led to this one."""
    from torch._inductor.exc import CppCompileError, InvalidCxxCompiler

    if isinstance(error, CppCompileError | InvalidCxxCompiler | subprocess.CalledProcessError):
        return True
    return error is not None and is_build_error(error.__cause__ or error.__context__)
