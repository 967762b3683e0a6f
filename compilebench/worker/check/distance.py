"""The size of a difference between tensors, measured a piece at a time so that nothing large is allocated."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

# A distance has a row for each band of magnitudes, and in each row four measures of one difference: its root
# mean square, its worst and median elements, and the part of it that merely scales the reference.
Distance = NDArray[np.float64]
RMS, WORST, MEDIAN, SCALING = range(4)
Band = torch.Tensor | None  # a mask of the elements, or None for all of them
Terms = Callable[..., tuple[torch.Tensor, torch.Tensor]]  # gives a difference and its reference

MEDIAN_SAMPLE = 4096
PIECE = 2**19  # elements, so that temporaries stay in the processor's cache
DEVICE_PIECE = 2**24
SQUARABLE = 1e12  # a piece of numbers between this and its inverse can be squared and summed in float32


class _Piece(NamedTuple):
    worst: float
    length: float
    reference_length: float
    along: float  # the difference's component in the direction of the reference


def distance(terms: Terms, tensors: Sequence[torch.Tensor], bands: Sequence[Band] = (None,)) -> Distance:
    """`terms` is called with matching pieces of `tensors`, in their widest dtype and at least in float32."""
    flat = [tensor.reshape(-1) for tensor in tensors]
    return np.array(
        [
            _measures(terms, flat if band is None else [each[band.reshape(-1)] for each in flat])
            for band in bands
        ]
    )


def size(tensor: torch.Tensor, bands: Sequence[Band] = (None,)) -> Distance:
    return distance(lambda piece: (piece, piece), [tensor], bands)


def pieces(flat: torch.Tensor) -> tuple[torch.Tensor, ...]:
    most = PIECE if flat.is_cpu else DEVICE_PIECE
    return flat.split(most) if len(flat) > most else (flat,)


def largest(tensor: torch.Tensor) -> float:
    """The greatest magnitude. It is NaN if any element is."""
    low, high = tensor.aminmax()
    return max(-float(low), float(high))


def all_finite(tensor: torch.Tensor) -> bool:
    return not tensor.numel() or math.isfinite(largest(tensor))


def _measures(terms: Terms, tensors: list[torch.Tensor]) -> list[float]:
    if not (count := len(tensors[0])):
        return [0.0] * 4
    dtype = functools.reduce(torch.promote_types, (each.dtype for each in tensors), torch.float32)
    step = count // MEDIAN_SAMPLE | 1  # odd, so that the sample does not keep to one column of a matrix
    found, samples, start = [], [], 0
    for parts in zip(*map(pieces, tensors), strict=True):
        difference, reference = terms(*(part.to(dtype) for part in parts))
        found.append(_piece(difference, reference))
        samples.append(difference[-start % step :: step].abs())
        start += len(difference)
    worst = float(np.max([each.worst for each in found]))
    if not 0 < worst < math.inf:
        return [worst] * 4
    root = math.sqrt(count)
    whole = math.hypot(*(each.reference_length for each in found))
    along = sum(each.along * (each.reference_length / whole) for each in found) if whole else 0.0
    median = float(torch.cat(samples).median())
    return [math.hypot(*(each.length / root for each in found)), worst, median, abs(along) / root]


def _piece(difference: torch.Tensor, reference: torch.Tensor) -> _Piece:
    worst = largest(difference)
    if not worst < math.inf:
        return _Piece(worst, worst, 0.0, 0.0)
    if reference is difference and 1 / SQUARABLE < worst < SQUARABLE:
        length = math.sqrt(difference.dot(difference))
        return _Piece(worst, length, length, length)
    scale, reference_scale = 1.0, 1.0
    length = math.sqrt(reference.dot(reference))
    if not (1 / SQUARABLE < length < SQUARABLE and 1 / SQUARABLE < (worst or 1) < SQUARABLE):
        scale, reference_scale = worst or 1.0, largest(reference) or 1.0
        difference, reference = difference.double() / scale, reference.double() / reference_scale
        length = math.sqrt(reference.dot(reference))
    along = float(difference.dot(reference)) / length if length else 0.0
    return _Piece(
        worst, math.sqrt(difference.dot(difference)) * scale, length * reference_scale, along * scale
    )
