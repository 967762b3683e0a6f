"""The first eager run, which finds out which of the calls that we plan the model accepts."""

import contextlib
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch.overrides import TorchFunctionMode

from compilebench.worker import devices, internals
from compilebench.worker.check.calls import Addition
from compilebench.worker.check.runner import CallError, Runner
from compilebench.worker.check.trace import EagerRun

R = TypeVar("R", bound=Runner)


class RefusedCallError(CallError):
    """Eager raised on one of the user's later calls. `runner` can make the calls before it."""

    def __init__(self, error: CallError, runner: Runner) -> None:
        super().__init__(error.index, error.cause)
        self.runner = runner


def first_eager_run(runner: R) -> tuple[R, EagerRun, tuple[str, ...]]:
    """Drop each addition to the user's calls that eager refuses, with a note. Their own calls must run."""
    notes: list[str] = []
    while True:
        try:
            return runner, runner.record_eager(), tuple(notes)
        except CallError as error:
            if devices.is_out_of_memory(error.cause) or not devices.is_usable(runner.case.device):
                raise
            addition = runner.plan.additions[error.index]
            if Addition.WITHOUT_DYNAMO not in runner.refused and internals.needs_dynamo(error.cause):
                addition = Addition.WITHOUT_DYNAMO
            elif not error.index and _turns_out_to_have_own_backward(runner):
                runner = replace(runner, has_own_backward=True)
                notes.append("it runs a backward pass of its own, so none was added")
                continue
            if addition is None:
                if error.index and not runner.case.ddp:
                    raise RefusedCallError(error, runner) from error.cause
                raise
            runner = replace(runner, refused=runner.refused | {addition})
            notes.append(f"not checked on {addition}: eager raised {error}")


class _BackwardWatch(TorchFunctionMode):
    has_seen_one = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.has_seen_one |= func in (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)
        return func(*args, **(kwargs or {}))


def _turns_out_to_have_own_backward(runner: Runner) -> bool:
    if runner.has_own_backward or runner.case.ddp:
        return False
    watch = _BackwardWatch()
    with contextlib.suppress(CallError):
        replace(runner, has_own_backward=True).step_under(watch)
    return watch.has_seen_one
