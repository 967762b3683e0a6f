"""More calls like the user's: the same kind of data drawn afresh, and the same data at other sizes."""

import copy
import io
import types
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch

from compilebench.worker import internals
from compilebench.worker.state.tensors import Copier, is_plain, unexpanded
from compilebench.worker.state.walk import VALUES, tensors_in, walk
from compilebench.worker.state.workload import Call, Workload

T = TypeVar("T")

QUANTILES = 4096
FEW_VALUES = 16  # a tensor with no more distinct values than this, each repeated, is a mask or a label


def uncopied(workload: Workload) -> tuple[object, ...]:
    """The model, and the functions and classes among the inputs. They are rewound rather than copied."""
    code = (item for _, item in walk(workload.calls) if isinstance(item, types.FunctionType | type))
    return workload.model, *code


def held_by(workload: Workload) -> dict[int, object]:
    """What an input may refer to but does not own."""
    return {id(item): item for _, item in walk(uncopied(workload)) if not isinstance(item, (*VALUES, tuple))}


def rebuilt(inputs: T, change: Callable[[torch.Tensor], torch.Tensor], shared: dict[int, object]) -> T:
    """A deep copy with each tensor passed through `change`. What is in `shared` stays itself."""
    memo = dict(shared)
    for _, item in walk(inputs):
        if id(item) in memo:
            continue
        if isinstance(item, torch.Tensor):
            memo[id(item)] = change(item)
        elif isinstance(item, types.ModuleType | types.GeneratorType | io.IOBase):
            memo[id(item)] = item
    return copy.deepcopy(inputs, memo)


def copied(inputs: T, workload: Workload) -> T:
    """A copy of a call's inputs, which the workload's model may then write to."""
    return rebuilt(inputs, Copier(), held_by(workload))


def redrawn(call: Call, generator: torch.Generator, shared: dict[int, object]) -> Call:
    """A call on new data with the dtypes, strides and range of `call`."""
    fresh = rebuilt(call, Copier(), shared)
    targets = _data_of(fresh, shared)
    drawn = [_like(target.cpu(), generator) for target in targets]
    if all(values is None for values in drawn):  # torch.ones(...) or arange(...) is all there is
        drawn = [_anything_like(target.cpu(), generator) for target in targets]
    for target, values in zip(targets, drawn, strict=True):
        if values is not None:
            target.copy_(values)
    return fresh


def rescaled(call: Call, factor: float, shared: dict[int, object]) -> Call:
    """A milder change, which keeps a matrix symmetric and a list sorted."""
    return with_floats(call, lambda values: values * factor, shared)


def with_floats(
    call: Call, change: Callable[[torch.Tensor], torch.Tensor], shared: dict[int, object]
) -> Call:
    """A copy, in which `change` gives the values of each floating-point tensor and array."""
    changed = rebuilt(call, Copier(), shared)
    targets = [target for target in _data_of(changed, shared) if target.is_floating_point()]
    for target, values in [(target, change(target)) for target in targets]:  # once each, though they overlap
        target.copy_(values)
    return changed


def has_data(call: Call) -> bool:
    return any(isinstance(item, torch.Tensor | np.ndarray) for _, item in walk(call))


def batch_size(call: Call) -> int | None:
    """The first dimension of the first input that has one."""
    return next((tensor.shape[0] for tensor in tensors_in(call) if tensor.dim() and is_plain(tensor)), None)


def with_batch_size(call: Call, size: int, shared: dict[int, object]) -> Call:
    old = batch_size(call)
    return _resized(call, lambda tensor: [0] if tensor.shape[:1] == (old,) else [], size, shared)


def other_batch_sizes(call: Call, shared: dict[int, object]) -> list[Call]:
    """Two more calls, of which one has an odd size."""
    batch = batch_size(call)
    return [with_batch_size(call, size, shared) for size in (batch + 1, batch + 2)] if batch else []


def other_lengths(call: Call, shared: dict[int, object]) -> list[Call]:
    """Two more calls. Token ids are taken to be (batch, length), and features (batch, length, width)."""
    sequences = [tensor for tensor in tensors_in(call) if tensor.dim() == 2 + tensor.is_floating_point()]
    if not sequences or (length := sequences[0].shape[1]) <= 1:
        return []

    def dims(tensor: torch.Tensor) -> list[int]:
        matching = [dim for dim in range(1, tensor.dim()) if tensor.shape[dim] == length]
        return matching[:1] if tensor.shape == sequences[0].shape else matching

    # Shorter if they can be, because a position table may end at the given length. One is odd.
    shorter = length - 1, length // 2 + length // 2 % 2 - length % 2
    return [
        _resized(call, dims, size, shared) for size in (shorter if length > 7 else (length + 1, length + 2))
    ]


def varying_dimensions(calls: Sequence[Call]) -> Iterator[tuple[dict[int, torch.Tensor], int]]:
    """Each input whose size differs between calls: its tensor in each call, and the dimension."""
    by_path: dict[tuple[str, int], dict[int, torch.Tensor]] = {}
    for index, call in enumerate(calls):
        for path, item in walk(call):
            if isinstance(item, torch.Tensor) and is_plain(item):
                by_path.setdefault((path, item.dim()), {})[index] = item
    for (_, rank), tensors in by_path.items():
        for dim in range(rank):
            if len({tensor.shape[dim] for tensor in tensors.values()}) > 1:
                yield tensors, dim


def mark_varying_dimensions(calls: Sequence[Call], every: bool = False) -> None:
    """Ask for one graph that serves every size that the calls use, or else makes `every` size symbolic."""
    for tensor in filter(is_plain, tensors_in(calls) if every else ()):
        for dim in range(tensor.dim()):
            internals.mark_dynamic(tensor, dim)
    for tensors, dim in varying_dimensions(calls):
        for tensor in tensors.values():
            internals.mark_dynamic(tensor, dim)


def _data_of(call: Call, shared: dict[int, object]) -> list[torch.Tensor]:
    """Writable views of the tensors and arrays that the call owns."""
    views = []
    for item in {id(item): item for _, item in walk(call) if id(item) not in shared}.values():
        if isinstance(item, np.ndarray) and item.dtype.kind in "biufc" and item.dtype.isnative:
            views.append(torch.from_numpy(item))
        elif isinstance(item, torch.Tensor) and is_plain(item):
            views.append(unexpanded(item.detach()))
    return [view for view in views if view.numel() and not internals.has_overlapping_elements(view)]


def _resized(
    call: Call, dims: Callable[[torch.Tensor], list[int]], size: int, shared: dict[int, object]
) -> Call:
    """Cut or repeat the data along `dims`, keeping the order of the dimensions in memory."""

    def resize(tensor: torch.Tensor) -> torch.Tensor:
        if not is_plain(tensor) or not tensor.numel() or not dims(tensor):
            return Copier()(tensor)
        data = tensor.detach()
        for dim in dims(tensor):
            data = data.index_select(dim, torch.arange(size, device=data.device) % data.shape[dim])
        laid_out = torch.empty_permuted(data.shape, tensor.dim_order(), dtype=data.dtype, device=data.device)
        return laid_out.copy_(data).requires_grad_(tensor.requires_grad)

    return rebuilt(call, resize, shared)


def _like(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor | None:
    """New values from the tensor's own distribution, or None if its values are likely its structure."""
    if tensor.is_complex():
        parts = _like(torch.view_as_real(tensor), generator)
        return None if parts is None else torch.view_as_complex(parts.contiguous())
    values = tensor.flatten().double() if tensor.is_floating_point() else tensor.flatten().long()
    finite = values.isfinite()
    pool = values[finite]
    if len(pool) > QUANTILES:
        pool = pool[torch.randint(len(pool), (QUANTILES,), generator=generator)]
    pool = pool.sort().values
    distinct = len(pool.unique_consecutive())
    if distinct <= 1:
        return None
    repeats = distinct <= min(FEW_VALUES, len(pool) // 2)
    if tensor.is_floating_point() and not repeats and not torch.equal(pool, pool.round()):
        position = torch.rand(values.shape, generator=generator, dtype=torch.float64) * (len(pool) - 1)
        drawn = torch.lerp(pool[position.floor().long()], pool[position.ceil().long()], position.frac())
    elif tensor.dim() and bool((tensor[..., 1:] >= tensor[..., :-1]).all()) and tensor.shape[-1] > 1:
        return None  # offsets or positions
    elif len(values.unique()) == len(values):  # indices that may have to stay distinct
        drawn = values[torch.randperm(len(values), generator=generator)]
    else:
        drawn = pool[torch.randint(len(pool), values.shape, generator=generator)]
    return torch.where(finite, drawn, values).view(tensor.shape).to(tensor.dtype)


def _anything_like(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    if tensor.is_floating_point() or tensor.is_complex():
        scale = 0.5 + torch.rand(tensor.shape, generator=generator)
        return (torch.where(tensor == 0, 1, tensor) * scale).to(tensor.dtype)
    highest = max(int(tensor.max()), 1)
    return torch.randint(min(int(tensor.min()), 0), highest + 1, tensor.shape, generator=generator).to(
        tensor.dtype
    )
