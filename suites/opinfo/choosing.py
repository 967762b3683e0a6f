"""Chooses the samples on which a wrong result would show. Many of torch's are empty, or give only zeros."""

import contextlib
import enum
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from compilebench_suites.opinfo.samples import Arguments, Sample, changed

CHOSEN = 4  # of which one may be of any worth, so that empty tensors are tried too
MOST_TRIED = 40


class Worth(enum.IntEnum):
    """What a sample's result is. The best comes first."""

    VARYING = enum.auto()  # with the data
    CONSTANT = enum.auto()
    ZEROS = enum.auto()
    EMPTY = enum.auto()


def choose(
    function: Callable[..., Any], candidates: Iterable[Sample], training: bool
) -> tuple[list[Sample], bool]:
    """The samples, and whether the operator's result has been shown not to depend on the data."""
    rated: list[tuple[Worth, Sample]] = []
    for each in islice(_rated(function, candidates, training), MOST_TRIED):
        rated.append(each)
        if len(rated) >= CHOSEN and sum(worth is Worth.VARYING for worth, _ in rated) >= CHOSEN - 1:
            break
    if all(worth is not Worth.VARYING for worth, _ in rated):
        rated = [
            min([own, *_rated(function, _with_special_values(own[1]), training)], key=lambda each: each[0])
            for own in rated
        ]
    best = sorted(range(len(rated)), key=lambda place: rated[place][0])[:CHOSEN]
    is_constant = bool(best) and rated[best[0]][0] in (Worth.CONSTANT, Worth.ZEROS)
    return [rated[place][1] for place in sorted(best)], is_constant


def _rated(
    function: Callable[..., Any], samples: Iterable[Sample], training: bool
) -> Iterator[tuple[Worth, Sample]]:
    """Without those that eager refuses, and in training those that have no gradient."""
    for sample in samples:
        try:
            first, *later = (_leaves(function, sample, draw) for draw in sample.draws)
        except Exception:
            continue
        if not training or any(getattr(leaf, "requires_grad", False) for leaf in first):
            yield _worth(first, later), sample


def _leaves(function: Callable[..., Any], sample: Sample, draw: Arguments) -> list[Any]:
    args, kwargs = changed(draw, torch.clone)
    torch.manual_seed(0)
    result = function(*args, **kwargs)
    leaves = tree_leaves(sample.differentiable(result) if sample.differentiable else result)
    return [leaf.to_dense() if torch.is_tensor(leaf) else leaf for leaf in leaves]


def _worth(first: list[Any], later: list[list[Any]]) -> Worth:
    with contextlib.suppress(Exception):  # what cannot be compared here is left to the check's own test
        torch.testing.assert_close(later, [first] * len(later), equal_nan=True)
        values = [torch.as_tensor(leaf) for leaf in first if leaf is not None]
        if not any(each.numel() for each in values):
            return Worth.EMPTY
        return Worth.CONSTANT if any(each.ne(0).any() for each in values) else Worth.ZEROS
    return Worth.VARYING


def _with_special_values(sample: Sample) -> Iterator[Sample]:
    """For an operator such as isnan or any, to which all ordinary data is alike."""
    large = partial(_sprinkled, (12345.0, -12345.0, 0.0))
    for change in (large, partial(_sprinkled, (torch.nan, torch.inf, -torch.inf)), torch.zeros_like):
        last = changed(sample.draws[-1], partial(_refilled, change))
        yield sample._replace(draws=(*sample.draws[:-1], last))


def _sprinkled(special: tuple[float, ...], values: torch.Tensor) -> torch.Tensor:
    is_inexact = values.is_floating_point() or values.is_complex()
    for place, value in zip(range(0, len(values), 2), special if is_inexact else (0,), strict=False):
        values[place] = value
    return values


def _refilled(change: Callable[[torch.Tensor], torch.Tensor], tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout != torch.strided:
        return tensor
    values = change(tensor.detach().flatten().clone()).view(tensor.shape)
    return torch.empty_like(tensor).copy_(values).requires_grad_(tensor.requires_grad)
