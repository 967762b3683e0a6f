"""Lets one model be run several times from the same state, without copying the model.

A copy would miss closures and globals, and many models cannot be copied at all. So each run gets
new tensor data inside the same objects, and everything else is put back afterwards.
"""

import array
import contextlib
import functools
import io
import random
import types
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from compilebench.worker import internals
from compilebench.worker.state.tensors import Copier
from compilebench.worker.state.walk import (
    VALUES,
    attributes,
    class_attributes,
    closure,
    is_machinery,
    used_globals,
    walk,
)


def can_rewind(root: object) -> bool:
    """An iterator cannot be put back, nor a lazy module made lazy again."""
    return not any(
        (isinstance(item, Iterator) and not isinstance(item, io.IOBase)) or torch.nn.parameter.is_lazy(item)
        for _, item in walk(root)
    )


@contextlib.contextmanager
def rewinding(root: object, copier: Copier | None = None) -> Iterator[None]:
    """Undo whatever the body does to anything that `root` holds.

    With a `copier`, tensors hold its copies meanwhile. Without one, the body must not write to them.
    """
    items = {id(item): item for _, item in walk(root) if not isinstance(item, VALUES)}
    for item in list(items.values()):
        if isinstance(item, torch.Tensor) and (base := internals.view_base(item)) is not None:
            items[id(base)] = base
    with contextlib.ExitStack() as undo:
        for item in items.values():
            for step in _undo_steps(item):
                undo.callback(step)
        for item in items.values():
            if copier and isinstance(item, torch.Tensor) and not torch.nn.parameter.is_lazy(item):
                if item.is_leaf:
                    item.grad = None
                item.data = copier.data(item)
        yield


def _undo_steps(item: Any) -> Iterator[Callable[[], object]]:
    partial = functools.partial
    if isinstance(item, torch.Tensor):
        if not torch.nn.parameter.is_lazy(item):
            yield partial(
                _restore_tensor, item, item.data, item.grad if item.is_leaf else None, item.requires_grad
            )
    elif isinstance(item, np.ndarray):
        if item.flags.writeable:
            yield partial(np.copyto, item, item.copy())
    elif isinstance(item, torch.Generator | np.random.RandomState):
        state: Any = item.get_state()
        yield partial(item.set_state, state)
    elif isinstance(item, np.random.BitGenerator):
        yield partial(setattr, item, "state", item.state)
    elif isinstance(item, random.Random):
        if not isinstance(item, random.SystemRandom):
            yield partial(item.setstate, item.getstate())
    elif isinstance(item, types.FunctionType):
        yield from (partial(space.update, used) for _, space, used in used_globals(item))
        yield partial(_refill, vars(item), dict(vars(item)))
        cells = dict(zip(item.__code__.co_freevars, item.__closure__ or (), strict=True))
        yield from (
            partial(setattr, cells[name], "cell_contents", value) for name, value in closure(item).items()
        )
    elif isinstance(item, type):
        yield partial(_restore_class, item, class_attributes(item))
    elif isinstance(item, torch.nn.Module):
        tables = [vars(item).get(name) for name in (*internals.MODULE_TABLES, *internals.MODULE_HOOKS)]
        yield from (
            partial(_refill, table, dict(table)) for table in (vars(item), *tables) if isinstance(table, dict)
        )
    elif not is_machinery(item) and not isinstance(item, types.MethodType | property):
        if isinstance(item, dict | list | set | deque | bytearray | array.array):
            yield partial(_refill, item, dict(item) if isinstance(item, dict) else list(item))
        yield partial(_restore_attributes, item, attributes(item))


def _restore_tensor(
    tensor: torch.Tensor, data: torch.Tensor, grad: torch.Tensor | None, requires: bool
) -> None:
    if not requires and not tensor.is_leaf and internals.view_base(tensor) is None:
        tensor.detach_()  # a buffer that the run updated in place from a parameter
    tensor.data = data
    if tensor.is_leaf:
        tensor.requires_grad_(requires)
        tensor.grad = grad


def _restore_class(kind: type, saved: dict[str, Any]) -> None:
    for name in class_attributes(kind).keys() - saved.keys():
        delattr(kind, name)
    for name, value in saved.items():
        if name not in vars(kind) or vars(kind)[name] is not value:
            setattr(kind, name, value)


def _restore_attributes(item: object, saved: dict[str, Any]) -> None:
    now = attributes(item)
    for name in now.keys() - saved.keys():
        object.__delattr__(item, name)
    for name, value in saved.items():
        if name not in now or now[name] is not value:
            object.__setattr__(item, name, value)


def _refill(container: Any, saved: Any) -> None:
    def members(of: Any) -> list[int]:
        return [*map(id, of), *map(id, of.values() if isinstance(of, dict) else ())]

    if members(container) == members(saved):  # untouched, and perhaps read-only
        return
    if isinstance(container, array.array):  # which has no clear()
        del container[:]
    else:
        container.clear()
    if isinstance(container, dict):
        for key, value in saved.items():
            container[key] = value
    elif isinstance(container, set):
        container.update(saved)
    else:
        container.extend(saved)
