"""Finds everything that a model, an input or an output holds, whatever its structure."""

import array
import contextlib
import dataclasses
import dis
import enum
import functools
import io
import logging
import random
import re
import sys
import sysconfig
import types
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from compilebench.worker import internals


class Unwalked:
    """compilebench's own objects, which a script's model may come to refer to, are no part of its state."""


SCALARS = (type(None), bool, int, float, complex, str, bytes, np.generic)
VALUES = (*SCALARS, enum.Enum, range, slice, PurePath, torch.dtype, torch.device, torch.Size)
GENERATORS = (random.Random, np.random.RandomState, np.random.BitGenerator, torch.Generator)
SHARED = (types.ModuleType, logging.Logger, io.IOBase, types.BuiltinFunctionType, Unwalked)
LEAVES = (*VALUES, *GENERATORS, *SHARED, np.ndarray, set, frozenset, bytearray, array.array)
LEFT_OUT = "_is_no_model_state"  # an attribute
LIBRARY_FILE = re.compile(rf"/(site|dist)-packages/|^{re.escape(sysconfig.get_path('stdlib'))}/")


def walk(root: object, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each object reachable from `root`, with the first path that reaches it. Tensors come once a path."""
    seen: dict[int, object] = {}
    pending = [(path, root)]
    while pending:
        path, item = pending.pop()
        if type(item) in weakref.ProxyTypes:  # it passes for its object, which something else must hold
            continue
        if isinstance(item, LEAVES) or (isinstance(item, torch.Tensor) and not item.is_nested):
            yield path, item
        elif isinstance(item, tuple) or id(item) not in seen:
            seen[id(item)] = item
            yield path, item
            pending += reversed([(path + label, child) for label, child in _children(item)])


def tensors_in(root: object) -> list[torch.Tensor]:
    return list({id(item): item for _, item in walk(root) if isinstance(item, torch.Tensor)}.values())


def is_machinery(item: object) -> bool:
    """Operators, graphs and the like, whose caches a compile fills. They are no part of a model's state."""
    is_left_out = LEFT_OUT in getattr(item, "__dict__", ())
    return is_left_out or isinstance(item, SHARED) or type(item).__module__.startswith(internals.MACHINERY)


def leave_out_trainers(model: object) -> None:
    """A module may refer to whatever trains it, as Lightning's do, and through that to all the data."""
    for module in model.modules() if isinstance(model, torch.nn.Module) else ():
        for item in vars(module).values():
            is_plain_object = hasattr(item, "__dict__") and not callable(item)
            if is_plain_object and any(isinstance(each, DataLoader) for _, each in walk(item)):
                vars(item)[LEFT_OUT] = True


def attributes(item: object) -> dict[str, Any]:
    """An instance's own attributes, in `__dict__` or in slots."""
    found = dict(getattr(item, "__dict__", {}))
    for kind in type(item).__mro__:
        if "__slots__" in vars(kind):
            for name, slot in vars(kind).items():
                if isinstance(slot, types.MemberDescriptorType):
                    with contextlib.suppress(AttributeError):
                        found[name] = slot.__get__(item)
    return found


def class_attributes(kind: type) -> dict[str, Any]:
    if not is_users(kind.__module__):
        return {}
    return {name: value for name, value in vars(kind).items() if name[:2] != "__" or name == "__call__"}


def used_globals(function: types.FunctionType) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """For each of the user's modules that a function names: a prefix, the namespace, and what is used."""
    space = function.__globals__
    if not is_users(space.get("__name__", "")):
        return
    used = {name: space[name] for name in _names(function.__code__, "_GLOBAL") if name in space}
    yield "", space, used
    for alias, module in (used | closure(function)).items():
        if isinstance(module, types.ModuleType) and is_users(module.__name__):
            space = vars(module)
            names = _names(function.__code__, ("_ATTR", "_METHOD"))
            yield f"{alias}.", space, {name: space[name] for name in names if name in space}


def function_attributes(function: types.FunctionType) -> dict[str, Any]:
    """Without the private ones, which decorators and Dynamo leave there."""
    return {name: value for name, value in vars(function).items() if not name.startswith("_")}


def closure(function: types.FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # a variable that is not yet assigned
            found[name] = cell.cell_contents
    return found


def _children(item: Any) -> Iterator[tuple[str, Any]]:
    named: dict[str, Any] = {}
    if isinstance(item, torch.Tensor):
        yield from ((f"[{index}]", part) for index, part in enumerate(item.unbind()))
    elif isinstance(item, type):
        named = class_attributes(item)
        if named:
            named["__bases__"] = item.__bases__
    elif isinstance(item, types.FunctionType):
        named = {**closure(item), **function_attributes(item)}
        named |= {"__defaults__": item.__defaults__, "__kwdefaults__": item.__kwdefaults__}
        for prefix, _, used in used_globals(item):
            named.update((prefix + name, value) for name, value in used.items())
    elif isinstance(item, property):
        named = {"fget": item.fget, "fset": item.fset}
    elif isinstance(item, types.MethodType):
        named = {"__self__": item.__self__, "__func__": item.__func__}
    elif isinstance(item, staticmethod | classmethod):
        named = {"__func__": item.__func__}
    elif isinstance(item, functools.partial):
        named = {"func": item.func, "args": item.args, "keywords": item.keywords}
    elif isinstance(item, np.random.Generator):
        named = {"bit_generator": item.bit_generator}
    elif isinstance(item, torch.nn.Module):
        named = _module_members(item)
    elif isinstance(item, Mapping):
        yield from ((f"[{key_label(key, index)}]", item[key]) for index, key in enumerate(item))
        if not dataclasses.is_dataclass(item):  # whose fields would repeat its items
            named = {name: value for name, value in attributes(item).items() if name != "data"}
    elif isinstance(item, tuple) and hasattr(item, "_fields"):
        named = dict(zip(item._fields, item, strict=True))
    elif isinstance(item, tuple | list | deque):
        yield from ((f"[{index}]", child) for index, child in enumerate(item))
        named = attributes(item)
    elif not is_machinery(item):
        named = attributes(item)
    # torch.compile's wrapper passes attribute look-ups on to its module, so it adds nothing to a path.
    yield from (
        ("" if name == internals.COMPILED_MODULE else f".{name}", child) for name, child in named.items()
    )
    if is_users(type(item).__module__):
        yield ".__class__", type(item)


def key_label(key: object, index: int) -> str:
    """A mapping's key as text that is the same in every run, which an address is not."""
    plain = all(isinstance(part, VALUES) for part in (key if isinstance(key, tuple) else (key,)))
    return repr(key) if plain else f"key {index}"


def _module_members(module: torch.nn.Module) -> dict[str, Any]:
    own = vars(module)
    members = {
        name: value for table in internals.MODULE_TABLES for name, value in getattr(module, table).items()
    }
    members.update((name, value) for name, value in own.items() if name not in internals.MODULE_BOOKKEEPING)
    members.update((table, tuple(own[table].values())) for table in internals.MODULE_HOOKS if own[table])
    return members


@functools.lru_cache(4096)
def _names(code: types.CodeType, operations: str | tuple[str, ...]) -> tuple[str, ...]:
    """The names in the instructions whose operation ends so, here and in nested functions."""
    own = (step.argval for step in dis.get_instructions(code) if step.opname.endswith(operations))
    nested = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return (*own, *(name for inner in nested for name in _names(inner, operations)))


@functools.cache
def is_users(module_name: str) -> bool:
    """Whether a module is the user's code, whose globals count as model state. A library's do not."""
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if file is None:
        return module_name.partition(".")[0] not in {*sys.stdlib_module_names, "torch", "numpy"}
    return not (module_name.partition(".")[0] in ("torch", "compilebench") or LIBRARY_FILE.search(file))
