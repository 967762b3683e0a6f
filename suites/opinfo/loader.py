"""Makes one model of several samples of an operator, so that they share a graph and a build."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from compilebench.catalog.api import Call, Case, Entry, Skip, SkipError, Workload, tensor_dtypes
from compilebench_suites.network import refuse_pretrained
from compilebench_suites.opinfo import samples, table
from compilebench_suites.opinfo.samples import Arguments, Sample


def zoo() -> dict[str, Entry]:
    kinds = {"cpu", getattr(torch.accelerator.current_accelerator(check_available=True), "type", "cpu")}
    return {
        name: Entry(
            kind=type(operator).__name__,
            dtypes=tuple(
                each for each in tensor_dtypes() if any(_has(operator, each, kind) for kind in kinds)
            ),
            modes=("inference", "training") if operator.supports_autograd else ("inference",),
        )
        for name, operator in table.operators().items()
    }


def load(case: Case, entry: Entry) -> Workload:
    refuse_pretrained(case.pretrained)
    operator, name = table.operators()[case.name], "float32" if case.dtype.startswith("amp-") else case.dtype
    if not _has(operator, name, torch.device(case.device).type, case.training):
        raise SkipError(
            f"torch's table does not list it for {name} {case.mode} on {case.device}", Skip.NOT_APPLICABLE
        )
    function = _initialised(operator.op) if operator.has_nondeterministic_output else operator.op
    candidates = samples.candidates(operator, case.device, getattr(torch, name), case.training, case.seed)
    usable = (sample for sample in candidates if _runs(function, sample, case.training))
    if not (chosen := list(islice(usable, samples.CHOSEN))):
        lacks = "has a gradient" if case.training else "runs eagerly"
        raise SkipError(f"none of its samples {lacks}", Skip.NOT_APPLICABLE)
    model = _on_each(function, [sample.differentiable for sample in chosen])
    calls = [Call(draws, {}) for draws in zip(*(sample.draws for sample in chosen), strict=True)]
    calls, is_constant = _told_apart(model, calls)
    workload = Workload(model, tuple(calls), varied=True, is_as_called=True, is_operator=True)
    notes = (
        "its values are not defined, so only its form was compared",
    ) * operator.has_nondeterministic_output
    # Error inputs are the same for every dtype.
    has_refusals = name == entry.dtypes[0] and not case.training
    refusals = samples.refusals(operator, case.device) if has_refusals else ()
    return replace(
        workload,
        is_constant=is_constant,
        notes=notes,
        refusals=tuple(Workload(_on_each(function, [None]), (Call((each,), {}),)) for each in refusals),
    )


def _has(operator: Any, dtype: str, device: str, training: bool = False) -> bool:
    supported = operator.supported_backward_dtypes if training else operator.supported_dtypes
    return getattr(torch, dtype) in supported(device)


def _on_each(function: Callable[..., Any], picks: list[Callable[[Any], Any] | None]) -> Callable[..., Any]:
    def on_each(*given: Arguments) -> list[Any]:
        results = [function(*args, **kwargs) for args, kwargs in given]
        return [pick(result) if pick else result for pick, result in zip(picks, results, strict=True)]

    return on_each


def _initialised(function: Callable[..., Any]) -> Callable[..., Any]:
    """For torch.empty and its kind."""
    return lambda *args, **kwargs: tree_map_only(torch.Tensor, torch.ones_like, function(*args, **kwargs))


def _runs(function: Callable[..., Any], sample: Sample, training: bool) -> bool:
    with contextlib.suppress(Exception):
        results = [_on_each(function, [sample.differentiable])(samples.copied(each)) for each in sample.draws]
        return not training or any(getattr(leaf, "requires_grad", False) for leaf in tree_leaves(results))
    return False


def _told_apart(model: Callable[..., Any], calls: list[Call]) -> tuple[list[Call], bool]:
    """Calls with different results, if there are any, and whether the operator's result is a constant."""

    def result(call: Call) -> Any:
        torch.manual_seed(0)
        return model(*map(samples.copied, call.args))

    def differs(call: Call) -> bool:
        ours = result(call)
        try:
            torch.testing.assert_close(ours, first, equal_nan=True)
        except AssertionError:
            return True
        return False

    first = result(calls[0])
    with contextlib.suppress(Exception):  # its outputs cannot be compared, or it refuses special values
        if any(map(differs, calls[1:])):
            return calls, False
        for values in samples.SPECIAL_VALUES:
            special = Call(tuple(samples.with_special_values(each, values) for each in calls[-1].args), {})
            if differs(special):
                return [*calls[:-1], special], False
    return calls, True
