"""An operator's sample inputs, each drawn several times on different data."""

import contextlib
import random
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

MOST_LISTED = 300  # of an operator's samples, since a few have thousands
DRAWS = 3

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Sample(NamedTuple):
    draws: tuple[Arguments, ...]  # alike, apart from the values in their tensors
    differentiable: Callable[[Any], Any] | None  # picks the part of an output that has a gradient


def arguments(sample: Any) -> Arguments:
    return (sample.input, *sample.args), dict(sample.kwargs)


def changed(given: Arguments, change: Callable[[torch.Tensor], torch.Tensor]) -> Arguments:
    found: Arguments = tree_map_only(torch.Tensor, change, given)
    return found


def candidates(
    operator: Any, device: str, dtype: torch.dtype, training: bool, seed: int, count: int
) -> Iterator[Sample]:
    """The first `count` are spread evenly over torch's list, from a place that `seed` sets."""
    first = _listed(operator, device, dtype, training, seed, 0)
    spread = [(step * len(first) // count + seed) % len(first) for step in range(count * bool(first))]
    later = [_listed(operator, device, dtype, training, seed, draw) for draw in range(1, DRAWS)]
    for place in dict.fromkeys([*spread, *random.Random(seed).sample(range(len(first)), len(first))]):
        own = arguments(first[place])
        others = (arguments(listed[place]) if place < len(listed) else own for listed in later)
        draws = (own, *(other if _form(other) == _form(own) else own for other in others))
        yield Sample(draws, first[place].output_process_fn_grad if training else None)


def refusals(operator: Any, device: str) -> list[Arguments]:
    """The inputs on which torch's tests expect an error."""
    listed = operator.error_inputs(device) if operator.error_inputs_func else ()
    return [arguments(each.sample_input) for each in listed]


def _listed(
    operator: Any, device: str, dtype: torch.dtype, training: bool, seed: int, draw: int
) -> list[Any]:
    """Only torch's generator differs between draws, since sizes and options may come from the others."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(DRAWS * seed + draw)
    listed: list[Any] = []
    with contextlib.suppress(Exception):  # a generator may fail part of the way through, for some dtypes
        listed += islice(operator.sample_inputs_func(operator, device, dtype, training), MOST_LISTED)
    return listed


def _form(given: Arguments) -> str:
    def described(leaf: Any) -> object:
        if isinstance(leaf, torch.Tensor):
            return leaf.shape, leaf.dtype, leaf.layout == torch.strided and leaf.stride()
        return getattr(leaf, "__code__", leaf)

    return repr(([described(leaf) for leaf in tree_leaves(given)], tree_flatten(given)[1]))
