"""Which calls a case makes, and on what: the user's own, then fresh data, then other shapes."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import torch

from compilebench.records.case import Case
from compilebench.records.result import Skip
from compilebench.worker.check.arithmetic import FLOATS
from compilebench.worker.state import inputs
from compilebench.worker.state.rewind import rewinding
from compilebench.worker.state.tensors import Copier
from compilebench.worker.state.walk import tensors_in, walk
from compilebench.worker.state.workload import CHECKED_CALLS, Call, SkipError, Workload


class Addition(StrEnum):
    """What is added to the user's calls. Eager may refuse any of them, and the case then goes on without."""

    FRESH_DATA = "fresh data"
    RESCALED_DATA = "rescaled data"
    BATCH_SIZES = "other batch sizes"
    LENGTHS = "other sequence lengths"
    INPUT_GRADIENTS = "inputs that require grad"
    WITHOUT_DYNAMO = "eager with Dynamo switched off"


@dataclass(frozen=True)
class CallPlan:
    workload: Workload
    additions: tuple[Addition | None, ...]  # for each call, the one to drop if eager refuses it


def autocast_dtype(case: Case) -> torch.dtype | None:
    return getattr(torch, case.dtype.removeprefix("amp-")) if case.dtype.startswith("amp-") else None


def autocasting(case: Case, cache: bool | None = None) -> contextlib.AbstractContextManager[Any]:
    dtype = autocast_dtype(case)
    return (
        torch.autocast(torch.device(case.device).type, dtype, cache_enabled=cache)
        if dtype
        else contextlib.nullcontext()
    )


@contextlib.contextmanager
def prepared(workload: Workload, case: Case) -> Iterator[Workload]:
    """The workload in the case's mode, dtype, batch size and device, until the body ends."""
    # A model that has put any tensor on the device has chosen where each belongs.
    kind = torch.device(case.device).type
    tensors = tensors_in((workload.model, workload.calls))
    device = None if any(tensor.device.type == kind for tensor in tensors) else case.device
    is_as_built = case.dtype == "native" or autocast_dtype(case) or workload.is_operator
    cast = None if is_as_built else getattr(torch, case.dtype)
    if all(tensor.dtype == cast for tensor in tensors if tensor.dtype in FLOATS):
        cast = None
    copier = Copier(lambda dtype: cast if cast and dtype in FLOATS else dtype, device, case.channels_last)
    converts = cast or device or case.channels_last
    if case.channels_last and all(tensor.dim() != 4 for tensor in tensors):
        raise SkipError("it has no 4-D weight or input to lay out channels-last", Skip.NOT_APPLICABLE)
    with rewinding(inputs.uncopied(workload), copier if converts else None):
        switched: set[torch.nn.Module] = set()
        for _, item in () if workload.is_as_called else walk(workload.model):
            if isinstance(item, torch.nn.Module) and item not in switched:
                # An exported module refuses to be switched, and its mode is part of its graph.
                with contextlib.suppress(NotImplementedError):
                    item.train(case.training)
                switched.update(item.modules())
        shared = inputs.held_by(workload)
        calls = inputs.rebuilt(workload.calls, copier, shared) if converts else workload.calls
        built_at = inputs.batch_size(calls[0])
        if case.batch_size and case.batch_size != built_at and not workload.batch_size:
            calls = tuple(
                inputs.with_batch_size(call, case.batch_size, shared)
                if inputs.batch_size(call) == built_at
                else call
                for call in calls
            )
        yield replace(workload, calls=calls)


def plan_calls(workload: Workload, case: Case, refused: frozenset[Addition]) -> CallPlan:
    shared = inputs.held_by(workload)
    generator = torch.Generator().manual_seed(case.seed + 1)
    first = workload.calls[0]
    calls: list[tuple[Call, Addition | None]] = [(call, None) for call in workload.calls]
    if Addition.RESCALED_DATA in refused:
        calls += [(inputs.rebuilt(first, Copier(), shared), None) for _ in range(CHECKED_CALLS - len(calls))]
    elif Addition.FRESH_DATA in refused:
        calls += [(inputs.rescaled(first, factor, shared), Addition.RESCALED_DATA) for factor in (0.9, 0.7)]
    elif not workload.varied:
        calls += [
            (inputs.redrawn(first, generator, shared), Addition.FRESH_DATA) for _ in range(CHECKED_CALLS - 1)
        ]
    for addition, varies, resize in (
        (Addition.BATCH_SIZES, case.varies_shapes, inputs.other_batch_sizes),
        (Addition.LENGTHS, case.dynamic and not case.dynamic_batch_only, inputs.other_lengths),
    ):
        # A sample's sizes belong together, and some operators read out of bounds rather than check that.
        for call in (
            resize(first, shared) if varies and addition not in refused and not workload.is_operator else ()
        ):
            is_redrawn = Addition.FRESH_DATA not in refused
            calls.append((inputs.redrawn(call, generator, shared) if is_redrawn else call, addition))

    planned = tuple(call for call, _ in calls)
    additions = tuple(addition for _, addition in calls)
    wanting = [
        t
        for t in tensors_in(planned)
        if t.is_floating_point() and not t.requires_grad and id(t) not in shared
    ]
    if case.training and wanting and Addition.INPUT_GRADIENTS not in refused and not workload.is_as_called:
        copier = Copier()
        planned = inputs.rebuilt(
            planned, lambda t: copier(t).requires_grad_(t.requires_grad or t.dtype in FLOATS), shared
        )
        additions = tuple(addition or Addition.INPUT_GRADIENTS for addition in additions)
    return CallPlan(replace(workload, calls=planned), additions)
