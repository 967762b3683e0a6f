"""Turns live objects into Python statements that make them again, and tensors into plain bytes."""

import math
import pkgutil
import sys
import types
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from compilebench.worker import internals
from compilebench.worker.state.tensors import is_plain

SELF_DESCRIBING = (type(None), bool, int, str, bytes, range, torch.dtype, torch.layout, torch.memory_format)
NAMED = (type, types.FunctionType, types.BuiltinFunctionType)


class UnwritableError(Exception):
    """A script could not make this again without compilebench."""


class Literals:
    def __init__(self, users_module: str = "") -> None:
        """The names in `users_module` are written as those of the script's variable `source`."""
        self.statements: list[str] = []
        self.imports: set[str] = set()
        self.data = bytearray()
        self._users_module = users_module
        self._names: dict[int, tuple[str, object]] = {}  # the object is held, so that its id stays its own
        self._storages: dict[int, str] = {}

    def __call__(self, item: Any) -> str:
        """An expression for `item`, which may use variables that `statements` set."""
        kind = type(item)
        if id(item) in self._names:
            return self._names[id(item)][0]
        if kind in (*SELF_DESCRIBING, types.EllipsisType, torch.Size) or (
            kind is float and math.isfinite(item)
        ):
            return repr(item)
        if kind in (float, complex, torch.device):
            return f"{'torch.' * (kind is torch.device)}{kind.__name__}({str(item)!r})"
        if kind in (list, tuple):
            return (
                f"[{self._each(item)}]" if kind is list else f"({self._each(item)}{',' * (len(item) == 1)})"
            )
        if kind is dict:
            return "{" + ", ".join(f"{self(key)}: {self(value)}" for key, value in item.items()) + "}"
        if isinstance(item, torch.Tensor):
            return self._tensor(item)
        if isinstance(item, nn.Module):
            return self._module(item)
        if isinstance(item, types.ModuleType):
            return self._imported(item.__name__)
        return self._named(item) if isinstance(item, NAMED) else self._reduced(item)

    def _each(self, items: Iterable[object]) -> str:
        return ", ".join(map(self, items))

    def _assign(self, item: object, stem: str, expression: str) -> str:
        name = f"{stem}{len(self._names)}"
        self._names[id(item)] = name, item
        self.statements.append(f"{name} = {expression}")
        return name

    def _tensor(self, tensor: torch.Tensor) -> str:
        if type(tensor) not in (torch.Tensor, nn.Parameter) or not is_plain(tensor):
            raise UnwritableError(f"a {tensor.layout} {type(tensor).__name__} is more than plain bytes")
        storage = tensor.untyped_storage()
        if not (data := self._storages.get(storage.data_ptr())):
            data = f"stored({len(self.data)}, {storage.nbytes()}, {str(tensor.device)!r})"
            data = self._storages[storage.data_ptr()] = self._assign(storage, "data", data)
            self.data += torch.empty(0, dtype=torch.uint8).set_(storage.cpu()).numpy().data
        layout = self._each((tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride()))
        view = f"view({data}, {layout})"
        if isinstance(tensor, nn.Parameter):
            return self._assign(tensor, "weight", f"torch.nn.Parameter({view}, {tensor.requires_grad})")
        return self._assign(tensor, "tensor", view + ".requires_grad_()" * tensor.requires_grad)

    def _module(self, module: nn.Module) -> str:
        name = self._assign(module, "module", f"blank({self(type(module))})")
        own = {key: value for key, value in vars(module).items() if key not in internals.MODULE_BOOKKEEPING}
        tables = {
            table: dict(vars(module)[table]) for table in internals.MODULE_TABLES if vars(module)[table]
        }
        self.statements.append(f"vars({name}).update({self(own | tables)})")
        return name

    def _imported(self, module: str) -> str:
        if module == self._users_module:
            return "source"
        if module.startswith("compilebench"):
            raise UnwritableError("the model's code is part of compilebench")
        self.imports.add(module)
        return module

    def _named(self, item: Any) -> str:
        module, name, last = item.__module__ or "", item.__qualname__, item.__name__
        for home in ("torch", "torch.nn", "torch.nn.functional"):
            if vars(sys.modules[home]).get(last) is item:
                return f"{home}.{last}"
        if isinstance(owner := getattr(item, "__self__", None), type):
            return f"{self(owner)}.{last}"
        try:
            if pkgutil.resolve_name(f"{module}:{name}") is item:
                return name if module == "builtins" else f"{self._imported(module)}.{name}"
        except (ValueError, ImportError, AttributeError):
            pass
        raise UnwritableError(f"{name} cannot be imported")

    def _reduced(self, item: Any) -> str:
        """By the steps that pickle would take, written out so that they can be read."""
        try:
            function, args, state, members, entries = (*item.__reduce_ex__(2), None, None, None)[:5]
            made = f"{self(function)}({self._each(args or ())})"
        except (TypeError, RuntimeError, ValueError) as error:
            raise UnwritableError(f"a {type(item).__name__} cannot be written out") from error
        name = self._assign(item, "item", made)
        for member in members or ():
            self.statements.append(f"{name}.append({self(member)})")
        for key, value in entries or ():
            self.statements.append(f"{name}[{self(key)}] = {self(value)}")
        if state is not None and hasattr(item, "__setstate__"):
            self.statements.append(f"{name}.__setstate__({self(state)})")
        elif state is not None:
            for part in filter(None, state if isinstance(state, tuple) else [state]):
                for key, value in part.items():
                    self.statements.append(f"object.__setattr__({name}, {key!r}, {self(value)})")
        return name
