"""Takes snapshots of everything that a caller could see after a call."""

import enum
import types
import zlib
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from compilebench.worker.state.tensors import extent, is_plain
from compilebench.worker.state.walk import GENERATORS, VALUES, attributes, key_label, walk
from compilebench.worker.state.workload import Call

LARGEST_DENSIFIED = 2**24  # a larger sparse tensor must also match in which elements it stores


class Role(enum.IntEnum):
    """In the order in which a difference is worth reporting."""

    OUTPUT = enum.auto()
    INPUT = enum.auto()
    STATE = enum.auto()
    EARLIER = enum.auto()
    ALIAS = enum.auto()
    GRADIENT = enum.auto()
    STEPPED = enum.auto()


class Key(NamedTuple):
    role: Role
    name: str


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Of one object: `form` must match exactly, and `values` are numbers for the comparator."""

    form: str
    values: torch.Tensor | None = None
    stride: tuple[int, ...] | None = None
    scalar: bool = False  # a Python integer, boolean or string, whose form is its value
    opaque: bool = False  # it may hold something that cannot be read
    is_offset: bool = False  # `values` are to be added to eager's


Observation = dict[Key, Snapshot]
Found = dict[Key, Any]


def find_outputs(outputs: object) -> Found:
    return {Key(Role.OUTPUT, path): item for path, item in walk(outputs, "output")}


def find_inputs(call: Call) -> Found:
    named = (*enumerate(call.args), *call.kwargs.items())
    return {
        Key(Role.INPUT, path): item for name, value in named for path, item in walk(value, f"input {name}")
    }


def find_state(model: object) -> Found:
    return {Key(Role.STATE, path.removeprefix(".") or "the model"): item for path, item in walk(model)}


def observe(found: Found, before: Observation | None = None, copy: bool = True) -> Observation:
    """Whatever is as it was `before` is recorded as the very same `Seen`, which costs no memory."""
    observation = {}
    for key, item in found.items():
        now = take(item)
        earlier = before.get(key) if before else None
        if earlier and same(earlier, now):
            observation[key] = earlier
        elif copy and now.values is not None:
            observation[key] = Snapshot(now.form, now.values.to("cpu", copy=True), now.stride)
        else:
            observation[key] = now
    return observation


def take(item: Any) -> Snapshot:
    """The values returned may share memory with `item`."""
    if isinstance(item, torch.Tensor):
        return _of_tensor(item)
    kind = type(item).__name__
    if isinstance(item, np.ndarray | np.number) and item.dtype.kind in "biufc":
        array = np.array(item, dtype=item.dtype.newbyteorder("="), order="C")
        return Snapshot(f"a numpy {item.dtype} of shape {list(item.shape)}", _plain(torch.from_numpy(array)))
    if isinstance(item, float | complex):
        return Snapshot(
            f"a {kind}", torch.tensor([item.real, item.imag][: 1 + (kind == "complex")], dtype=torch.float64)
        )
    if isinstance(item, (*VALUES, bytearray)):
        return Snapshot(repr(item), scalar=isinstance(item, int | str))
    if isinstance(item, np.ndarray):
        return Snapshot(repr(item.tolist()))
    if isinstance(item, set | frozenset):
        return Snapshot(f"a {kind} of {sorted(key_label(member, 0) for member in item)}")
    if isinstance(item, Mapping):
        return Snapshot(
            f"a {kind} with keys [{', '.join(key_label(key, index) for index, key in enumerate(item))}]"
        )
    if isinstance(item, tuple | list | deque):
        return Snapshot(f"a {kind} of length {len(item)}")
    if isinstance(item, type | types.FunctionType | types.BuiltinFunctionType | types.ModuleType):
        return Snapshot(f"the {kind} {item.__name__}")
    if isinstance(item, (*GENERATORS, types.MethodType)) or hasattr(item, "__dict__") or attributes(item):
        return Snapshot(f"a {kind}")
    # Decimals, dates and the like hold their value out of reach, but print it.
    return Snapshot(f"a {kind}", opaque=True) if "0x" in repr(item) else Snapshot(repr(item))


def same(first: Snapshot, second: Snapshot) -> bool:
    if first.form != second.form or first.values is None or second.values is None:
        return first.form == second.form
    device = second.values.device if first.values.is_cpu else first.values.device
    ours, theirs = first.values.to(device), second.values.to(device)
    if ours.shape != theirs.shape:
        return False
    return torch.equal(ours, theirs) or bool(((ours == theirs) | (ours.isnan() & theirs.isnan())).all())


def aliases(outputs: Found, others: Iterable[tuple[Key, Any]]) -> Observation:
    """Which outputs, inputs and state share memory. An output that shares none is recorded too."""
    by_storage: dict[int, list[tuple[Key, tuple[int, int]]]] = {}
    for key, item in (*outputs.items(), *others):
        if isinstance(item, torch.Tensor) and (span := extent(item)):
            by_storage.setdefault(item.untyped_storage().data_ptr(), []).append((key, span))
    observation = {}
    for sharers in by_storage.values():
        for key, (start, end) in sharers:
            names = [
                other.name for other, span in sharers if other != key and span[0] < end and start < span[1]
            ]
            if names or key.role is Role.OUTPUT:
                form = f"shared with {', '.join(sorted(names))}" if names else "its own"
                observation[Key(Role.ALIAS, f"memory of {key.name}")] = Snapshot(form)
    return observation


def _of_tensor(tensor: torch.Tensor) -> Snapshot:
    if tensor.is_nested:
        return Snapshot(f"a nested tensor of {tensor.size(0)}")
    if torch.nn.parameter.is_lazy(tensor):
        return Snapshot("not yet initialised")
    traits = [str(tensor.dtype).removeprefix("torch."), str(list(tensor.shape)), f"on {tensor.device}"]
    if tensor.requires_grad:
        traits.append("requiring grad")
    if tensor.layout != torch.strided:
        traits.append(str(tensor.layout))
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        traits.append(f"as {type(tensor).__name__}")
    if tensor.layout != torch.strided and tensor.numel() > LARGEST_DENSIFIED:
        sparse = tensor.detach().to_sparse_coo().coalesce()
        traits.append(f"with pattern {zlib.crc32(sparse.indices().cpu().numpy().tobytes()):08x}")
        return Snapshot(" ".join(traits), _plain(sparse.values()))
    stride = None
    if is_plain(tensor):
        stride = tuple(step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1)
    return Snapshot(" ".join(traits), None if tensor.is_meta else _plain(tensor.detach()), stride)


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if type(tensor) is not torch.Tensor and is_plain(tensor):
        tensor = tensor.as_subclass(torch.Tensor)
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() == 1 else tensor
