"""How far one floating-point tensor may lie from its reference, and how far it does."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from compilebench.worker import devices
from compilebench.worker.check.distance import (
    MEDIAN,
    RMS,
    SCALING,
    WORST,
    Band,
    Distance,
    Terms,
    all_finite,
    distance,
    largest,
    pieces,
    size,
)
from compilebench.worker.check.policy import Policy

EXPONENTS = 2**11  # that a float64 can have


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
    reference: tuple[torch.Tensor, ...]  # its values, or else eager's and an offset from them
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
        is_offset: bool = False,
    ) -> "Tolerance":
        """`floor` is the relative error that is allowed even where eager has none.

        With `is_offset`, `reference` is what must be added to a finite gradient of eager's to give it.
        """
        limits = torch.finfo(eager.dtype)
        reference = eager if reference is None else reference
        if not is_offset and reference.numel() and not largest(reference) <= limits.max:
            # The widest type's "lowest number" in a mask stands for this type's.
            reference = torch.where(reference.isfinite(), reference.clamp(limits.min, limits.max), eager)

        def examine(
            ours: torch.Tensor, truth: torch.Tensor
        ) -> tuple[tuple[Band, ...], bool, Distance, Distance]:
            if is_offset:
                whole = distance(lambda base, offset: (base + offset,) * 2, [ours, truth])
                return (None,), True, whole, distance(_as_given, [truth, ours, truth])
            finite = None if all_finite(ours) else ours.isfinite()
            bands = (finite,) if is_gradient else _bands(ours, truth, finite, policy)
            whole = size(truth, bands)
            error = np.zeros_like(whole) if reference is eager else distance(_error, [ours, truth], bands)
            return tuple(band if band is None else band.cpu() for band in bands), finite is None, whole, error

        bands, is_finite, whole, error = devices.computed(device, examine, eager, reference)
        least = floor * whole[:, [RMS, WORST, RMS, RMS]] + limits.smallest_normal * limits.eps
        kept = (eager, reference) if is_offset else (reference,)
        unwidened = cls(
            kept, bands, is_finite, is_gradient, whole, least, error, np.zeros_like(whole), policy, device
        )
        return unwidened.widened(error)

    def measure(self, difference: torch.Tensor) -> Distance:
        return self._distance(_as_given, difference)

    def widened(self, sample: Distance) -> "Tolerance":
        """Allow for one more sample of what a right answer may be off by."""
        noise, policy = np.nan_to_num(sample, nan=0.0, posinf=0.0), self.policy
        noise[:, MEDIAN] = np.minimum(noise[:, RMS], 2 * noise[:, MEDIAN])
        by_chance = min(1, policy.scaling_sigmas / math.sqrt(self.reference[0].numel() or 1))
        share = max(policy.least_scaling_share, by_chance) if self.is_gradient else 1
        noise[:, SCALING] = np.maximum(noise[:, SCALING], share * noise[:, RMS])
        return replace(self, noise=np.maximum(self.noise, noise))

    def deviation(self, values: torch.Tensor) -> Deviation:
        found, unit = self._distance(_error, values), self._unit()
        with np.errstate(over="ignore"):
            ratios = np.nan_to_num(found / unit, nan=np.inf, posinf=np.inf)
        band, measure = np.unravel_index(ratios.argmax(), ratios.shape)
        shown = band, WORST if measure == WORST else RMS
        return Deviation(
            ratio=float(ratios.max()),
            is_worst_element=bool(measure == WORST),
            distance=float(found[shown]),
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

    def _distance(self, terms: Terms, tensor: torch.Tensor) -> Distance:
        return devices.computed(
            self.device, lambda *tensors: distance(terms, tensors, self.bands), tensor, *self.reference
        )

    def _unit(self) -> Distance:
        slack, most = 1.0, self.policy.zero_gradient_slack
        if self.is_gradient and self.is_zero():
            slack = most
        elif self.statistic_rounding:
            # The further the terms cancel, the more the order in which they are summed matters.
            noise, plain = self.noise[0, RMS], self.statistic_rounding * self.size[0, RMS]
            slack = most if noise >= most * plain else max(1.0, noise / plain)
        return (self.noise + self.floor) * slack


def _error(
    values: torch.Tensor, reference: torch.Tensor, offset: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The offset is taken away last, since adding it to the reference would round most of it off."""
    if offset is None:
        return values - reference, reference
    return (values - reference).sub_(offset), reference + offset


def _as_given(
    difference: torch.Tensor, reference: torch.Tensor, offset: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    return difference, reference if offset is None else reference + offset


def _bands(eager: torch.Tensor, reference: torch.Tensor, finite: Band, policy: Policy) -> tuple[Band, ...]:
    """The finite elements, split wherever their magnitudes leave a wide gap. The largest come first."""
    present = _exponents(reference.reshape(-1) if finite is None else reference[finite])
    bands = [finite]
    for top in reversed(present[:-1][np.diff(present) >= math.log2(policy.band_gap)].tolist()):
        small = (reference.abs() < 2.0**top) & eager.isfinite()
        truth = reference[small]
        error = distance(_error, [eager[small], truth])[0, RMS]
        if truth.count_nonzero() > 1 and error < policy.band_error * size(truth)[0, RMS]:
            large = bands.pop()
            bands += [~small if large is None else large & ~small, small]
    return tuple(bands)


def _exponents(flat: torch.Tensor) -> np.ndarray:
    """Each power of two that is the next above some element's magnitude, in rising order."""
    counts = torch.zeros(EXPONENTS, dtype=torch.int64, device=flat.device)
    for piece in pieces(flat):
        stored = (piece.double().contiguous().view(torch.int64) >> 52).bitwise_and_(EXPONENTS - 1)
        found = torch.bincount(stored, minlength=EXPONENTS)
        if found[0]:  # zeros share this exponent with the subnormal numbers, and have no magnitude
            found[0] -= len(piece) - piece.count_nonzero()
        counts += found
    return np.flatnonzero(counts.cpu().numpy()) - (EXPONENTS // 2 - 2)
