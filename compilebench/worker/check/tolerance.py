"""The comparator: how far floating-point values are from the truth, in units of eager's own error."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

# A distance is four numbers, each a different view of one difference.
Distance = NDArray[np.float64]
RMS, WORST, MEDIAN, ALONG = range(4)  # ALONG is the part that merely scales the reference

MEDIAN_SAMPLE = 4096
CHUNK = 2**18  # elements, so that temporaries stay in the processor's cache
EXPONENTS = 1100  # beyond those of any float64, either way
BAND_GAP = 2.0**10  # magnitudes this far apart, with nothing between, are judged apart
TRUSTED = 1e-2  # eager must be this accurate on the small band for it to be judged alone
HALF_ULP_SHARE = 0.25  # in 16 bits, a whole ulp is more than a deep network's entire error
# For a sum over the whole batch, as a gradient is. Eager adds it up pairwise, and a sound kernel need not.
BATCH_SUM_ULPS = 32
ZERO_GRADIENT_SLACK = 100  # where the terms cancel, as for a bias before a norm, only that error is left
SYSTEMATIC_GAIN = 5  # a gradient's scale is held this many times more tightly than its noisy elements


class Deviation(NamedTuple):
    ratio: float
    ours: float  # relative to the tensor's size, unless that is zero
    eager: float
    is_worst_element: bool  # else the two are root mean squares
    distance: float  # ours, as it is
    unit: float  # the distance that has a ratio of 1
    largest: float  # if set, only values smaller than this were measured


class Yardstick:
    """One tensor on one call: its reference, and how far from it a right answer may lie."""

    def __init__(
        self,
        eager: torch.Tensor,
        reference: torch.Tensor | None,
        eps: float,
        gradient: bool,
        statistic: bool = False,
    ) -> None:
        self._eager = eager
        self._finite = None if _all_finite(eager) else eager.isfinite()
        self._gradient = gradient
        limits = torch.finfo(eager.dtype)
        reference = eager if reference is None else reference
        if reference.numel() and not _largest(reference) <= limits.max:
            # The widest type's "lowest number" in a mask stands for this type's.
            reference = torch.where(reference.isfinite(), reference.clamp(limits.min, limits.max), eager)
        self._reference = reference
        self._bands: list[torch.Tensor | None] = [self._finite]
        if not gradient:
            self._split()
        self.size = self.measure(reference)
        ulps = HALF_ULP_SHARE if eps > 1e-4 else BATCH_SUM_ULPS if gradient or statistic else 1
        self._ulp = ulps * eps * self.size[:, [RMS, WORST, RMS, RMS]] + limits.smallest_normal * eps
        self._eager_error = np.zeros_like(self.size) if reference is eager else self.distance(eager)
        self.noise = np.zeros_like(self.size)
        self.widen(self._eager_error)

    def distance(self, values: torch.Tensor) -> Distance:
        """From the reference, with a row for each band."""
        return self.measure(values.to(torch.float64, copy=True).sub_(self._reference))

    def measure(self, difference: torch.Tensor) -> Distance:
        return np.array(
            [_measure(_select(difference, band), _select(self._reference, band)) for band in self._bands]
        )

    def widen(self, noise: Distance) -> None:
        """Allow for one more sample of what a right answer may be off by."""
        noise = np.nan_to_num(noise, nan=0.0, posinf=0.0)
        noise[:, MEDIAN] = np.minimum(noise[:, RMS], 2 * noise[:, MEDIAN])
        # Noise points nowhere in particular, so little of it lies along a large gradient. Most faults do.
        share = (
            max(1 / SYSTEMATIC_GAIN, min(1, 4 / math.sqrt(self._eager.numel() or 1))) if self._gradient else 1
        )
        noise[:, ALONG] = np.maximum(noise[:, ALONG], share * noise[:, RMS])
        self.noise = np.maximum(self.noise, noise)

    def misplaced(self, values: torch.Tensor) -> torch.Tensor | None:
        """Where NaN or an infinity is on one side and not the other, if anywhere."""
        if self._finite is None and _all_finite(values):
            return None
        agree = (values.isfinite() & self._eager.isfinite()) | (values == self._eager)
        agree |= values.isnan() & self._eager.isnan()
        return None if agree.all() else ~agree

    def deviation(self, values: torch.Tensor) -> Deviation:
        distance = self.distance(values)
        with np.errstate(over="ignore"):
            ratios = np.nan_to_num(distance / self._unit(), nan=np.inf, posinf=np.inf)
        band, view = np.unravel_index(ratios.argmax(), ratios.shape)
        shown = WORST if view == WORST else RMS
        size = 1.0 if self.is_zero() else self.size[band, shown] or 1.0
        ours, eager, unit = (float(of[band, shown]) for of in (distance, self._eager_error, self._unit()))
        largest = 2 * float(self.size[band, WORST]) if band else 0.0
        return Deviation(float(ratios.max()), ours / size, eager / size, shown == WORST, ours, unit, largest)

    def resolution(self) -> float:
        """The relative error, across the whole tensor, that has a ratio of 1. Infinite for zeros."""
        with np.errstate(divide="ignore", over="ignore"):
            return float((self._unit() / self.size).min(axis=1).max())

    def is_zero(self) -> bool:
        """Zero in exact arithmetic, so that whatever eager holds is rounding."""
        return bool((self.size[:, RMS] <= 1e-3 * self.noise[:, RMS]).all())

    def _unit(self) -> Distance:
        return (self.noise + self._ulp) * (ZERO_GRADIENT_SLACK if self._gradient and self.is_zero() else 1)

    def _split(self) -> None:
        """Masked logits of -1e9 must not set the scale for the logits that are not masked."""
        counts = torch.zeros(2 * EXPONENTS, dtype=torch.int64)
        for part in _select(self._reference, self._finite).split(CHUNK):
            counts += torch.bincount(part[part != 0].frexp().exponent + EXPONENTS, minlength=len(counts))
        present = counts.nonzero().flatten() - EXPONENTS
        for top in reversed(present[:-1][present.diff() >= math.log2(BAND_GAP)].tolist()):
            small = self._reference.abs() < 2.0**top
            small &= self._eager.isfinite()
            truth = self._reference[small]
            error = _measure(self._eager[small].double() - truth, truth)[RMS]
            if truth.count_nonzero() > 1 and error < TRUSTED * _measure(truth, truth)[RMS]:
                large = self._bands.pop()
                self._bands += [~small if large is None else large & ~small, small]


def _select(tensor: torch.Tensor, band: torch.Tensor | None) -> torch.Tensor:
    return tensor.reshape(-1) if band is None else tensor[band]


def _largest(tensor: torch.Tensor) -> float:
    low, high = tensor.aminmax()
    return float(torch.maximum(-low, high))


def _all_finite(tensor: torch.Tensor) -> bool:
    return not tensor.numel() or math.isfinite(_largest(tensor))


def _measure(difference: torch.Tensor, reference: torch.Tensor) -> list[float]:
    count = len(difference)
    worst = _largest(difference) if count else 0.0
    if not 0 < worst < math.inf:
        return [worst] * 4
    difference, reference = _in_range(difference.double(), worst), reference.double()
    scale = worst / _largest(difference) if not 1e-100 < worst < 1e100 else 1.0
    reference = _in_range(reference, _largest(reference))
    length = math.sqrt(reference.dot(reference))
    along = abs(float(difference.dot(reference))) / length if length else 0.0
    # An odd step, so that the sample does not keep to one column of a matrix.
    median = float(difference[:: count // MEDIAN_SAMPLE | 1].abs().median())
    root = math.sqrt(count)
    return [math.sqrt(difference.dot(difference)) / root * scale, worst, median * scale, along / root * scale]


def _in_range(tensor: torch.Tensor, largest: float) -> torch.Tensor:
    """Scaled, if need be, so that its squares neither overflow nor vanish."""
    return tensor if not largest or 1e-100 < largest < 1e100 else tensor / largest
