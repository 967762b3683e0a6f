"""`--edge-cases`: the first call again, with a batch or with values at the edge of what is possible."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any

import torch

from compilebench.worker.check.arithmetic import Arithmetic
from compilebench.worker.check.finding import FaultError
from compilebench.worker.check.judge import Verdict
from compilebench.worker.check.later_runs import on_either_draws, record_compiled
from compilebench.worker.check.runner import CallError, Runner
from compilebench.worker.check.stages import EAGER, Evidence, check, gathered
from compilebench.worker.compile.compilation import Compilation
from compilebench.worker.state import inputs
from compilebench.worker.state.walk import tensors_in
from compilebench.worker.state.workload import Call, Workload

MARGIN = 16  # between an edge and the dtype's own limit, so that a few values can be added up
CASTS = ("_to_copy", "copy_")
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def _scaled_to(limit: Callable[[torch.finfo], float], values: torch.Tensor) -> torch.Tensor:
    largest = values.abs().nan_to_num(0, 0, 0).max()
    return values / largest * limit(torch.finfo(values.dtype)) if largest else values


def _with_a_nan(values: torch.Tensor) -> torch.Tensor:
    changed = values.clone()
    changed[(0,) * values.dim()] = torch.nan
    return changed


BATCHES = MappingProxyType({"a batch of 0": 0, "a batch of 1": 1})
VALUES: MappingProxyType[str, Callable[[torch.Tensor], torch.Tensor]] = MappingProxyType(
    {
        "zeros": torch.zeros_like,
        "negative values": lambda values: -values.abs(),
        "values near the dtype's largest": partial(_scaled_to, lambda limits: limits.max / MARGIN),
        "values near the dtype's smallest": partial(_scaled_to, lambda limits: limits.tiny * MARGIN),
        "a NaN": _with_a_nan,
    }
)


class EdgeError(CallError):
    """The compiled model raised on an edge case that eager accepts."""

    def __init__(self, edge: str, cause: BaseException) -> None:
        super().__init__(0, cause, compiled=True)
        self.edge = edge


def on_edge(runner: Runner, edge: str) -> Runner:
    def choose(workload: Workload) -> tuple[Call]:
        first, shared = workload.calls[0], inputs.held_by(workload)
        if edge in BATCHES:
            return (inputs.with_batch_size(first, BATCHES[edge], shared),)
        return (inputs.with_floats(first, VALUES[edge], shared),)

    return replace(runner, choose=choose)


def check_edges(first: Evidence, compilation: Compilation) -> Iterator[tuple[str, str]]:
    """Yields each edge that applies, and why it could not be checked, if so. Raises at the first fault."""

    def judged(runner: Runner) -> Verdict:
        evidence = gathered(first, runner)
        return check(evidence, record_compiled(runner, evidence.eager, compilation))[1]

    call = first.runner.workload.calls[0]
    # An export's sizes are fixed, or above 1. An operator's samples have empty tensors of their own.
    has_batch = inputs.batch_size(call) and not compilation.is_export and not first.runner.given.is_operator
    has_floats = any(tensor.is_floating_point() for tensor in tensors_in(call))
    for edge in (*(VALUES if has_floats else ()), *(BATCHES if has_batch else ())):
        runner = on_edge(first.runner, edge)
        try:
            evidence = gathered(first, runner)
        except CallError as error:
            yield edge, f"eager raised {error}"
            continue
        if (evidence.reference == EAGER and first.reference != EAGER) or _overflows(evidence):
            yield edge, "eager itself is far from the reference there"
            continue
        try:
            _, verdict = check(evidence, record_compiled(runner, evidence.eager, compilation))
        except CallError as error:
            raise EdgeError(edge, error.cause) from error.cause
        if verdict.wrong and edge in VALUES and _casts_out_of_range(runner):
            yield edge, "it converts a number to an integer type that cannot hold it, which is undefined"
            continue
        if (verdict := on_either_draws(verdict, runner, judged)).wrong:
            raise FaultError.of(verdict, "edge cases", f"with {edge}", edge=edge)
        yield edge, ""


class _CastWatch(Arithmetic):
    has_seen_one = False

    def run(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        source = args[name == "copy_"] if name in CASTS else None
        if torch.is_tensor(source) and source.is_floating_point() and result.dtype in INTEGERS:
            limits = torch.iinfo(result.dtype)
            wide = source.cpu().to_dense().double()
            self.has_seen_one |= not ((wide > limits.min - 1.0) & (wide < limits.max + 1.0)).all()
        return result


def _casts_out_of_range(runner: Runner) -> bool:
    watch = _CastWatch()  # type: ignore[no-untyped-call]
    with contextlib.suppress(CallError):
        runner.step_under(watch)
    return watch.has_seen_one


def _overflows(evidence: Evidence) -> bool:
    """What follows an overflow depends on the order of the arithmetic, and neither side is then right."""
    for call, key in evidence.eager.changed_places():
        ours, truth = (
            evidence.eager.trace[call][key].values,
            evidence.tolerances.reference_at(evidence.eager, (call, key)),
        )
        if ours is not None and truth is not None and (ours.isfinite() != truth.isfinite()).any():
            return True
    return False
