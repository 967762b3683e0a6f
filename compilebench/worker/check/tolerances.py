"""What eager does and how firmly it does it, against which a compiled lane is judged."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch

from compilebench.records.result import Mismatch
from compilebench.worker.check.arithmetic import HALF, jitter_ulps
from compilebench.worker.check.runner import Trace
from compilebench.worker.check.tolerance import WORST, Deviation, Yardstick
from compilebench.worker.state.snapshot import Key, Role, Snapshot

# The error_ratio above which a result is wrong. In 16 bits nearly all error is the rounding of each
# result, which every implementation shares, so right answers differ far less than they do in 32.
LIMIT = 10.0
HALF_LIMIT = 4.0
# The parts of a jittered pair, weighted so that on a smooth model each stays below eager's own error.
KINK_WEIGHT = 0.3
SLOPE_WEIGHT = 0.25
SPREAD = 4  # how much larger one call's rounding may be than another's
FLOAT64_ULPS = 1024  # with no wider reference to show how good eager's long sums are

Place = tuple[int, Key]  # a call and something seen after it


@dataclass(frozen=True)
class Difference:
    call: int
    key: Key
    what: str
    ratio: float | None = None  # None where it is not a matter of degree
    deviation: Deviation | None = None

    def summary(self, limit: float) -> Mismatch:
        wrong = partial(Mismatch, role=self.key.role.name.lower(), name=self.key.name, call=self.call)
        if not (found := self.deviation):
            return wrong(test="form" if self.ratio is None else "exact")
        between = min(math.sqrt(found.distance * limit * found.unit), found.distance / 2)
        return wrong(
            test="worst" if found.is_worst_element else "rms", tolerance=between, largest=found.largest
        )


@dataclass
class Judgement:
    differences: list[Difference] = field(default_factory=list)
    unjudged: list[Difference] = field(default_factory=list)  # eager's own structure varies there
    error_ratio: float = 0.0
    ties: set[str] = field(default_factory=set)
    strides: set[str] = field(default_factory=set)


class Baseline:
    def __init__(
        self, eager: Trace, changed: list[set[Key]], reference: Trace | None, precision: torch.dtype
    ):
        self.eager = eager
        self.changed = changed
        self.is_partial = len(reference or eager) < len(eager)
        self.limit = HALF_LIMIT if precision in HALF else LIMIT
        self._precision = precision
        self._reference = reference
        self._trains = any(key.role is Role.GRADIENT for key in eager[0])
        # How many calls, from the first, show how noisy eager is. The others are taken to be like them.
        self._measured = len(reference or eager)
        self._yardsticks: dict[Place, Yardstick] = {}
        self._unstable: dict[Place, torch.Tensor] = {}
        self._ranges: dict[Place, tuple[int, int]] = {}  # of the integers in any eager run
        self._unstable_forms: set[Place] = set()
        for place in self._changed_places():
            self.yardstick(place)
        self._pool()

    def yardstick(self, place: Place) -> Yardstick | None:
        """None for anything but floating-point values."""
        call, key = place
        seen = self.eager[call][key]
        if seen.values is None or not seen.values.is_floating_point():
            return None
        if place not in self._yardsticks:
            eager, reference = seen.values.cpu(), self._reference_values(place)
            eps = torch.finfo(eager.dtype).eps
            exact = key not in self.changed[call] or (reference is not None and torch.equal(eager, reference))
            if seen.stride is None and not exact:  # a Python float is only as good as the tensor it came from
                eps = max(eps, torch.finfo(self._precision).eps)
            if self._precision == torch.float64:
                eps *= FLOAT64_ULPS
            gradient = key.role in (Role.GRADIENT, Role.STEPPED)
            statistic = self._trains and key.role is Role.STATE and not exact  # such as a running mean
            self._yardsticks[place] = Yardstick(eager, reference, eps, gradient, statistic)
        return self._yardsticks[place]

    def allow_rerun(self, rerun: Trace) -> bool:
        """Allow for whatever a second eager run does differently. Returns whether there was any."""
        varies = False
        for call, observation in enumerate(rerun):
            for key in observation.keys() | self.eager[call].keys():
                if observation.get(key) is not self.eager[call].get(key):
                    difference = self._absorb((call, key), observation.get(key))
                    varies |= difference is None or bool(difference.nan_to_num().any())
                    if difference is not None and (yardstick := self.yardstick((call, key))):
                        yardstick.widen(yardstick.measure(difference))
        self._pool()
        return varies

    def allow(self, trace: Trace) -> None:
        """Allow for another right way to compute what the calls change."""
        for call, key in self._changed_places():
            difference = self._absorb((call, key), trace[call].get(key))
            if difference is not None and (yardstick := self.yardstick((call, key))):
                yardstick.widen(yardstick.measure(difference))
        self._pool()

    def allow_jitter(self, up: Trace, down: Trace) -> None:
        """Allow for what two oppositely jittered runs show.

        Their sum cancels the smooth response and leaves the kinks: ReLUs and ties that were tipped.
        Their difference is the smooth response, which scaled down to one ulp estimates rounding.
        """
        for place in self._changed_places():
            call, key = place
            above, below = (self._absorb(place, trace[call].get(key)) for trace in (up, down))
            if above is not None and below is not None and (yardstick := self.yardstick(place)):
                yardstick.widen(KINK_WEIGHT * yardstick.measure(above + below))
                yardstick.widen(
                    SLOPE_WEIGHT / (2 * jitter_ulps(self._precision)) * yardstick.measure(above - below)
                )
        self._pool()

    def judge(self, trace: Trace) -> Judgement:
        judgement = Judgement()
        for call, observation in enumerate(trace):
            for key, expected in self.eager[call].items():
                # A compiled lane leaves out earlier outputs where CUDA graphs may overwrite them.
                if key in observation or key.role is not Role.EARLIER:
                    self.compare((call, key), expected, observation.get(key), judgement)
            for key in observation.keys() - self.eager[call].keys():
                self.compare((call, key), None, observation[key], judgement)
        judgement.differences.sort(
            key=lambda d: (d.call, d.key.role, -(d.ratio or math.inf), len(d.key.name), d.key)
        )
        return judgement

    def compare(
        self, place: Place, expected: Snapshot | None, seen: Snapshot | None, judgement: Judgement
    ) -> None:
        if seen is expected:
            return
        if not seen or not expected or seen.form != expected.form:
            ours, theirs = (side.form if side else "nothing" for side in (seen, expected))
            listed = judgement.unjudged if place in self._unstable_forms else judgement.differences
            listed.append(Difference(*place, f"{ours}, where eager has {theirs}"))
            return
        if seen.stride != expected.stride and place[1].role is Role.OUTPUT:
            judgement.strides.add(place[1].name)
        if seen.values is None or expected.values is None:
            return
        values, eager = seen.values.cpu(), expected.values.cpu()
        untouched = place[1].role is Role.INPUT and place[1] not in self.changed[place[0]]
        yardstick = None if untouched else self.yardstick(place)
        wrong = (
            yardstick.misplaced(values) if yardstick else self._mismatched(place, values, eager, judgement)
        )
        if wrong is not None:
            position = tuple(wrong.nonzero()[0].tolist())
            what = (
                f"{int(wrong.sum())} of {wrong.numel()} values differ; at {list(position)} it has "
                f"{_number(values[position])}, where eager has {_number(eager[position])}"
            )
            judgement.differences.append(Difference(*place, what, math.inf))
            judgement.error_ratio = math.inf
        elif yardstick:
            found = yardstick.deviation(values)
            judgement.error_ratio = max(judgement.error_ratio, found.ratio)
            if found.ratio > self.limit:
                what = f"{_scientific(found.ours, 1)} off, where eager is {_scientific(found.eager, 0)} off"
                judgement.differences.append(Difference(*place, what, found.ratio, found))

    def mostly_ties(self, place: Place) -> bool:
        unstable = self._unstable.get(place)
        return unstable is not None and unstable.numel() > 1 and 2 * int(unstable.sum()) > unstable.numel()

    def _changed_places(self) -> Iterator[Place]:
        return ((call, key) for call, keys in enumerate(self.changed) for key in keys)

    def _reference_values(self, place: Place) -> torch.Tensor | None:
        call, key = place
        if call >= self._measured:
            return self._zeros_like_the_first(place)
        if not self._reference or key not in self._reference[call]:
            return None
        eager, values = self.eager[call][key].values, self._reference[call][key].values
        return values if values is not None and eager is not None and values.shape == eager.shape else None

    def _zeros_like_the_first(self, place: Place) -> torch.Tensor | None:
        """What was rounding alone on the first call, and is no larger on this one, is rounding here too."""
        call, key = place
        values = self.eager[call][key].values
        first = self.yardstick((0, key)) if key in self.eager[0] else None
        if not first or not first.is_zero() or values is None or not values.is_floating_point():
            return None
        return (
            torch.zeros_like(values) if (values.abs() <= SPREAD * first.noise[:, WORST].max()).all() else None
        )

    def _mismatched(
        self, place: Place, values: torch.Tensor, eager: torch.Tensor, judgement: Judgement
    ) -> torch.Tensor | None:
        """Where values that must be exact differ, other than at a tie."""
        wrong = (values != eager) & ~(values.isnan() & eager.isnan())
        if not wrong.any():
            return None
        if (reference := self._reference_values(place)) is not None:
            wrong &= values != reference
        if place in self._unstable:
            low, high = self._ranges[place]
            wrong &= ~self._unstable[place] | (values.long() < low) | (values.long() > high)
        if wrong.any():
            return wrong
        judgement.ties.add(place[1].name)
        return None

    def _absorb(self, place: Place, seen: Snapshot | None) -> torch.Tensor | None:
        """Note where another eager run is unstable. Returns its difference, unless its structure differs."""
        expected = self.eager[place[0]].get(place[1])
        if not seen or not expected or seen.form != expected.form:
            self._unstable_forms.add(place)
            return None
        if seen.values is None or expected.values is None:
            return torch.zeros(())
        ours, theirs = seen.values.cpu(), expected.values.cpu()
        if ours.is_floating_point():
            return ours - theirs if ours.dtype not in HALF else ours.float() - theirs
        differs = ours != theirs
        self._unstable[place] = differs | self._unstable.get(place, False)
        if differs.numel():
            extremes = [*self._ranges.get(place, ()), *map(int, torch.stack([ours, theirs]).long().aminmax())]
            self._ranges[place] = min(extremes), max(extremes)
        return differs.float()

    def _pool(self) -> None:
        """Eager can be lucky on one call, so no call is held tighter than the typical one."""
        by_key: defaultdict[tuple[Key, int, bool], dict[int, Yardstick]] = defaultdict(dict)
        for (call, key), yardstick in self._yardsticks.items():
            if yardstick.size[:, 0].all():
                # A true zero's relative noise is vast, and says nothing of a call where it is not zero.
                by_key[key, len(yardstick.size), yardstick.is_zero()][call] = yardstick
        for group in by_key.values():
            if measured := [yardstick for call, yardstick in group.items() if call < self._measured]:
                relative = np.sort(
                    [yardstick.noise / yardstick.size[:, :1] for yardstick in measured], axis=0
                )
                typical = relative[(len(measured) - 1) // 2]
                for yardstick in group.values():
                    yardstick.noise = np.maximum(yardstick.noise, typical * yardstick.size[:, :1])


def _number(value: torch.Tensor) -> str:
    return f"{value.item():.6g}" if value.is_floating_point() else str(value.item())


def _scientific(value: float, digits: int) -> str:
    return (
        np.format_float_scientific(value, digits, unique=False, exp_digits=1).replace(".e", "e")
        if value
        else "0"
    )
