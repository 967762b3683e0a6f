"""Makes one model of several samples of an operator, so that they share a graph and a build."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from compilebench.catalog.api import Call, Case, Entry, Skip, SkipError, Workload, tensor_dtypes
from compilebench_suites.network import refuse_pretrained
from compilebench_suites.opinfo import choosing, samples, table
from compilebench_suites.opinfo.samples import Arguments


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
    # Before torch 2.13 the table does not say so.
    is_undefined = getattr(operator, "has_nondeterministic_output", "empty" in operator.name.split("_"))
    if is_undefined and operator.supports_autograd:  # so it does compute something
        raise SkipError(
            "a part of its result is undefined, and torch does not say which", Skip.NOT_APPLICABLE
        )
    function = _initialised(operator.op) if is_undefined else operator.op
    dtype = getattr(torch, name)
    candidates = samples.candidates(operator, case.device, dtype, case.training, case.seed, choosing.CHOSEN)
    chosen, is_constant = choosing.choose(function, candidates, case.training)
    if not chosen:
        lacks = "has a gradient" if case.training else "runs eagerly"
        raise SkipError(f"none of its samples {lacks}", Skip.NOT_APPLICABLE)
    model = _on_each(function, [sample.differentiable for sample in chosen])
    calls = [Call(draws, {}) for draws in zip(*(sample.draws for sample in chosen), strict=True)]
    workload = Workload(model, tuple(calls), varied=True, is_as_called=True, is_operator=True)
    notes = ("its values are not defined, so only its form was compared",) * is_undefined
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
