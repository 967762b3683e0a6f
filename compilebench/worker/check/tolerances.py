"""From eager runs to what a right result may look like. Nothing here runs a model or changes a value."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch

from compilebench.worker.check.distance import RMS, WORST
from compilebench.worker.check.mantissa import is_wider_than
from compilebench.worker.check.policy import HALF, Policy
from compilebench.worker.check.tolerance import Tolerance
from compilebench.worker.check.trace import EagerRun, Place, Trace
from compilebench.worker.state.snapshot import Key, Role, Snapshot

TINY = np.finfo(np.float32).tiny


class NoiseRun(NamedTuple):
    """Another right way to run the calls, whose difference from eager counts as noise."""

    trace: Trace
    opposite: Trace | None = None  # for a jittered run, the one with every operand moved the other way
    is_whole: bool = False  # it recorded everything, and not only what eager changed
    is_smooth: bool = False  # of a jittered pair, only the gradual response counts, and no tie or ReLU


class Ties(NamedTuple):
    """The integers that differ between eager runs, and the range of all integers in those runs."""

    mask: torch.Tensor
    low: int
    high: int


@dataclass(frozen=True, eq=False)
class Tolerances:
    policy: Policy
    reference: Trace | None = None  # it may cover only the first call
    floats: Mapping[Place, Tolerance] = field(default_factory=dict)
    ties: Mapping[Place, Ties] = field(default_factory=dict)
    varying_forms: frozenset[Place] = frozenset()  # where eager runs differ in type or shape

    def at(self, eager: EagerRun, place: Place) -> Tolerance | None:
        """None for anything but floating-point values."""
        return self.floats.get(place) or _tolerance(eager, place, None, self.policy)

    def reference_at(self, eager: EagerRun, place: Place) -> torch.Tensor | None:
        found, ours = self.recorded_at(eager, place), eager.trace[place[0]][place[1]].values
        if not found or found.values is None or ours is None:
            return None
        return ours.double() + found.values if found.is_offset else found.values

    def recorded_at(self, eager: EagerRun, place: Place) -> Snapshot | None:
        """The reference's snapshot, if it has values of the same shape as eager's."""
        call, key = place
        found = self.reference[call].get(key) if self.reference and call < len(self.reference) else None
        ours, theirs = eager.trace[call][key].values, found.values if found else None
        return found if ours is not None and theirs is not None and ours.shape == theirs.shape else None


def tolerances(
    eager: EagerRun, reference: Trace | None, noise_runs: Iterable[NoiseRun], policy: Policy
) -> Tolerances:
    floats: dict[Place, Tolerance] = {}
    found = Tolerances(policy, reference)
    for call, key in eager.changed_places():
        recorded = found.recorded_at(eager, (call, key))
        values, is_offset = (recorded.values, recorded.is_offset) if recorded else (None, False)
        if reference and call >= len(reference):
            values = _zeros_like_the_first(eager.trace[call][key].values, floats.get((0, key)), policy)
        if tolerance := _tolerance(eager, (call, key), values, policy, is_offset):
            floats[call, key] = tolerance
    pooled = replace(found, floats=_pooled(floats, len(reference or eager.trace)))
    return functools.reduce(functools.partial(widened, eager), noise_runs, pooled)


def like(eager: EagerRun, other: Tolerances) -> Tolerances:
    """For a run without a reference, the relative noise that another run had on its first call."""
    found = tolerances(eager, None, (), other.policy)
    floats = dict(found.floats)
    for place, own in found.floats.items():
        if (model := other.floats.get((0, place[1]))) and len(model.bands) == len(own.bands):
            scale = 1 if model.is_zero() else own.size[:, [RMS]] / np.maximum(model.size[:, [RMS]], TINY)
            floats[place] = replace(own, noise=model.noise * scale)
    return replace(found, floats=floats)


def widened(eager: EagerRun, so_far: Tolerances, run: NoiseRun) -> Tolerances:
    """Allow for one more noise run. It need not be kept, which matters for a large model's gradients.

    The sum of a jittered pair cancels the model's smooth response, and leaves the ReLUs and ties that changed
    sides. Its difference is the smooth response, which estimates rounding once it is scaled down to one ulp.
    """
    policy, floats, ties, forms = (
        so_far.policy,
        dict(so_far.floats),
        dict(so_far.ties),
        set(so_far.varying_forms),
    )
    traces = [run.trace] if run.opposite is None else [run.trace, run.opposite]
    for place in _places_that_differ(eager.trace, run.trace) if run.is_whole else eager.changed_places():
        call, key = place
        expected, differences = eager.trace[call].get(key), []
        for snapshot in (trace[call].get(key) for trace in traces):
            if not snapshot or not expected or snapshot.form != expected.form:
                forms.update(() if run.is_smooth else [place])
            elif snapshot.values is not None and expected.values is not None:
                ours, theirs = snapshot.values.cpu(), expected.values.cpu()
                if snapshot.is_offset:
                    differences.append(ours.float())
                elif ours.is_floating_point():
                    differences.append((ours.float() if ours.dtype in HALF else ours) - theirs)
                elif ours.numel() and not run.is_smooth:
                    ties[place] = _ties(ours, theirs, ties.get(place))
        if len(differences) < len(traces) or not (tolerance := so_far.at(eager, place)):
            continue
        if run.opposite is None:
            floats[place] = tolerance.widened(tolerance.measure(differences[0]))
        else:
            up, down = differences
            kinks = policy.kink_weight * tolerance.measure(up + down)
            if run.is_smooth:  # an element that jumped moved one way only, or much further one way
                is_gradual = (up + down).abs() <= (up - down).abs() / 2
                up, down, kinks = up * is_gradual, down * is_gradual, 0 * kinks
            slope = (
                policy.slope_weight / (2 * policy.jitter_for(eager.precision)) * tolerance.measure(up - down)
            )
            floats[place] = tolerance.widened(kinks).widened(slope)
    floats = _pooled(floats, len(so_far.reference or eager.trace))
    return replace(so_far, floats=floats, ties=ties, varying_forms=frozenset(forms))


def _tolerance(
    eager: EagerRun, place: Place, reference: torch.Tensor | None, policy: Policy, is_offset: bool = False
) -> Tolerance | None:
    call, key = place
    snapshot = eager.trace[call][key]
    if snapshot.values is None or not snapshot.values.is_floating_point():
        return None
    values = snapshot.values.cpu()

    def is_exact() -> bool:
        if key not in eager.changed[call]:
            return True
        return reference is not None and not is_offset and torch.equal(values, reference)

    dtype = values.dtype
    if snapshot.stride is None and not is_exact():  # a Python float is only as good as its tensor was
        dtype = max(dtype, eager.precision, key=lambda each: torch.finfo(each).eps)
    is_gradient = key.role in (Role.GRADIENT, Role.STEPPED)
    is_statistic = eager.is_training and key.role is Role.STATE and not is_exact()  # as a running mean is
    ulps = policy.half_ulps if dtype in HALF else policy.batch_sum_ulps if is_gradient or is_statistic else 1
    if dtype == eager.precision == torch.float64:
        ulps *= policy.float64_ulps
    if (
        is_gradient
        and eager.precision in HALF
        and (key.role is Role.STEPPED or not is_wider_than(eager.precision, values))
    ):
        dtype, ulps = eager.precision, policy.half_gradient_ulps
    floor = ulps * torch.finfo(dtype).eps
    found = Tolerance.of(values, reference, floor, is_gradient, policy, eager.device, is_offset)
    rounding = policy.batch_sum_ulps * max(torch.finfo(each).eps for each in (dtype, eager.precision))
    return replace(found, statistic_rounding=rounding) if is_statistic else found


def _zeros_like_the_first(
    values: torch.Tensor | None, first: Tolerance | None, policy: Policy
) -> torch.Tensor | None:
    """If a tensor was rounding alone on the first call and is no larger now, its true value is zero."""
    if not first or not first.is_zero() or values is None or not values.is_floating_point():
        return None
    is_as_small = (values.abs() <= policy.zero_spread * first.noise[:, WORST].max()).all()
    return torch.zeros_like(values) if is_as_small else None


def _places_that_differ(one: Trace, other: Trace) -> Iterable[Place]:
    """What a run leaves as it was is recorded as the very same snapshot in every run."""
    for call, (ours, theirs) in enumerate(zip(one, other, strict=True)):
        yield from (
            (call, key) for key in ours.keys() | theirs.keys() if ours.get(key) is not theirs.get(key)
        )


def _ties(ours: torch.Tensor, theirs: torch.Tensor, earlier: Ties | None) -> Ties:
    low, high = map(int, torch.stack([ours, theirs]).long().aminmax())
    if not earlier:
        return Ties(ours != theirs, low, high)
    return Ties((ours != theirs) | earlier.mask, min(low, earlier.low), max(high, earlier.high))


def _pooled(floats: dict[Place, Tolerance], measured_calls: int) -> dict[Place, Tolerance]:
    """If eager happens to be unusually accurate on one call, its median error over all calls is used."""
    groups: defaultdict[tuple[Key, int, bool], list[Place]] = defaultdict(list)
    for place, tolerance in floats.items():
        if tolerance.size[:, RMS].all():
            # A true zero's relative noise is vast, and says nothing about a call on which it is not zero.
            groups[place[1], len(tolerance.bands), tolerance.is_zero()].append(place)
    pooled = dict(floats)
    for places in groups.values():
        if measured := [floats[place] for place in places if place[0] < measured_calls]:
            relative = np.sort([each.noise / each.size[:, [RMS]] for each in measured], axis=0)
            median = relative[(len(measured) - 1) // 2]
            for place in places:
                own = floats[place]
                pooled[place] = replace(own, noise=np.maximum(own.noise, median * own.size[:, [RMS]]))
    return pooled
