"""How far one floating-point tensor may lie from its reference, and how far it does."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from compilebench.worker import devices
from compilebench.worker.check.policy import Policy

# A distance has a row for each band of magnitudes, and in each row four measures of one difference: its root
# mean square, its worst and median elements, and the part of it that merely scales the reference.
Distance = NDArray[np.float64]
RMS, WORST, MEDIAN, SCALING = range(4)
Band = torch.Tensor | None  # a mask of the elements, or None for all of them

MEDIAN_SAMPLE = 4096
CHUNK = 2**18  # elements, so that temporaries stay in the processor's cache
EXPONENTS = 1100  # beyond those of any float64, either way


class Deviation(NamedTuple):
    """A tensor's error, in the band and by the measure that show it best."""

    ratio: float
    is_worst_element: bool  # otherwise the figures below are root mean squares
    distance: float  # from the reference
    eager_distance: float
    unit: float  # the distance that has a ratio of 1
    size: float  # of the reference, or 0 if that is zero in exact arithmetic
    largest: float  # if set, only values smaller than this were measured


@dataclass(frozen=True, eq=False)
class Tolerance:
    reference: torch.Tensor
    bands: tuple[Band, ...]
    is_finite: bool  # eager has no NaN or infinity
    is_gradient: bool
    size: Distance  # of the reference
    floor: Distance
    eager_error: Distance
    noise: Distance  # the most that any right answer has been seen to be off by
    policy: Policy
    device: str = "cpu"  # on which large tensors are measured
    # For a statistic such as a running mean, the relative error of a sum whose terms do not cancel.
    statistic_rounding: float = 0.0

    @classmethod
    def of(
        cls,
        eager: torch.Tensor,
        reference: torch.Tensor | None,
        floor: float,
        is_gradient: bool,
        policy: Policy,
        device: str = "cpu",
    ) -> "Tolerance":
        """`floor` is the relative error that is allowed even where eager has none."""
        limits = torch.finfo(eager.dtype)
        reference = eager if reference is None else reference
        if reference.numel() and not _largest(reference) <= limits.max:
            # The widest type's "lowest number" in a mask stands for this type's.
            reference = torch.where(reference.isfinite(), reference.clamp(limits.min, limits.max), eager)

        def examine(
            ours: torch.Tensor, truth: torch.Tensor
        ) -> tuple[tuple[Band, ...], bool, Distance, Distance]:
            finite = None if all_finite(ours) else ours.isfinite()
            bands = (finite,) if is_gradient else _bands(ours, truth, finite, policy)
            size = _distance(truth, truth, bands)
            error = (
                np.zeros_like(size) if reference is eager else _distance(_minus(ours, truth), truth, bands)
            )
            return tuple(band if band is None else band.cpu() for band in bands), finite is None, size, error

        bands, is_finite, size, error = devices.computed(device, examine, eager, reference)
        least = floor * size[:, [RMS, WORST, RMS, RMS]] + limits.smallest_normal * limits.eps
        unwidened = cls(
            reference, bands, is_finite, is_gradient, size, least, error, np.zeros_like(size), policy, device
        )
        return unwidened.widened(error)

    def measure(self, difference: torch.Tensor) -> Distance:
        return devices.computed(self.device, partial(_distance, bands=self.bands), difference, self.reference)

    def widened(self, sample: Distance) -> "Tolerance":
        """Allow for one more sample of what a right answer may be off by."""
        noise, policy = np.nan_to_num(sample, nan=0.0, posinf=0.0), self.policy
        noise[:, MEDIAN] = np.minimum(noise[:, RMS], 2 * noise[:, MEDIAN])
        by_chance = min(1, policy.scaling_sigmas / math.sqrt(self.reference.numel() or 1))
        share = max(policy.least_scaling_share, by_chance) if self.is_gradient else 1
        noise[:, SCALING] = np.maximum(noise[:, SCALING], share * noise[:, RMS])
        return replace(self, noise=np.maximum(self.noise, noise))

    def deviation(self, values: torch.Tensor) -> Deviation:
        def distance_of(values: torch.Tensor, reference: torch.Tensor) -> Distance:
            return _distance(_minus(values, reference), reference, self.bands)

        distance, unit = devices.computed(self.device, distance_of, values, self.reference), self._unit()
        with np.errstate(over="ignore"):
            ratios = np.nan_to_num(distance / unit, nan=np.inf, posinf=np.inf)
        band, measure = np.unravel_index(ratios.argmax(), ratios.shape)
        shown = band, WORST if measure == WORST else RMS
        return Deviation(
            ratio=float(ratios.max()),
            is_worst_element=bool(measure == WORST),
            distance=float(distance[shown]),
            eager_distance=float(self.eager_error[shown]),
            unit=float(unit[shown]),
            size=0.0 if self.is_zero() else float(self.size[shown]),
            largest=2 * float(self.size[band, WORST]) if band else 0.0,
        )

    def resolution(self) -> float:
        """The relative error, across the whole tensor, that has a ratio of 1. It is infinite for zeros."""
        with np.errstate(divide="ignore", over="ignore"):
            return float((self._unit() / self.size).min(axis=1).max())

    def is_zero(self) -> bool:
        """True if the tensor is zero in exact arithmetic, so that whatever eager holds is rounding."""
        return bool((self.size[:, RMS] <= self.policy.true_zero * self.noise[:, RMS]).all())

    def _unit(self) -> Distance:
        slack, most = 1.0, self.policy.zero_gradient_slack
        if self.is_gradient and self.is_zero():
            slack = most
        elif self.statistic_rounding:
            # The further the terms cancel, the more the order in which they are summed matters.
            noise, plain = self.noise[0, RMS], self.statistic_rounding * self.size[0, RMS]
            slack = most if noise >= most * plain else max(1.0, noise / plain)
        return (self.noise + self.floor) * slack


def all_finite(tensor: torch.Tensor) -> bool:
    return not tensor.numel() or math.isfinite(_largest(tensor))


def _bands(eager: torch.Tensor, reference: torch.Tensor, finite: Band, policy: Policy) -> tuple[Band, ...]:
    """The finite elements, split wherever their magnitudes leave a wide gap. The largest come first."""
    counts = torch.zeros(2 * EXPONENTS, dtype=torch.int64, device=reference.device)
    for part in _select(reference, finite).split(CHUNK):
        counts += torch.bincount(part[part != 0].frexp().exponent + EXPONENTS, minlength=len(counts))
    present = counts.nonzero().flatten() - EXPONENTS
    bands = [finite]
    for top in reversed(present[:-1][present.diff() >= math.log2(policy.band_gap)].tolist()):
        small = (reference.abs() < 2.0**top) & eager.isfinite()
        truth = reference[small]
        error = _measures(eager[small].double() - truth, truth)[RMS]
        if truth.count_nonzero() > 1 and error < policy.band_error * _measures(truth, truth)[RMS]:
            large = bands.pop()
            bands += [~small if large is None else large & ~small, small]
    return tuple(bands)


def _minus(values: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    return values.to(torch.float64, copy=True).sub_(reference)


def _distance(difference: torch.Tensor, reference: torch.Tensor, bands: tuple[Band, ...]) -> Distance:
    return np.array([_measures(_select(difference, band), _select(reference, band)) for band in bands])


def _select(tensor: torch.Tensor, band: Band) -> torch.Tensor:
    return tensor.reshape(-1) if band is None else tensor[band]


def _largest(tensor: torch.Tensor) -> float:
    low, high = tensor.aminmax()
    return float(torch.maximum(-low, high))


def _measures(difference: torch.Tensor, reference: torch.Tensor) -> list[float]:
    count = len(difference)
    worst = _largest(difference) if count else 0.0
    if not 0 < worst < math.inf:
        return [worst] * 4
    difference, scale = _in_range(difference.double(), worst)
    reference, _ = _in_range(reference.double(), _largest(reference))
    length = math.sqrt(reference.dot(reference))
    along = abs(float(difference.dot(reference))) / length if length else 0.0
    # An odd step, so that the sample does not keep to one column of a matrix.
    median = float(difference[:: count // MEDIAN_SAMPLE | 1].abs().median())
    root = math.sqrt(count)
    return [math.sqrt(difference.dot(difference)) / root * scale, worst, median * scale, along / root * scale]


def _in_range(tensor: torch.Tensor, largest: float) -> tuple[torch.Tensor, float]:
    """The tensor divided by a scale, if need be, so that its squares neither overflow nor vanish."""
    return (tensor, 1.0) if not largest or 1e-100 < largest < 1e100 else (tensor / largest, largest)
