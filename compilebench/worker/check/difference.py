"""Compares one thing that a caller could see with what eager has in its place."""

import enum
import math
from dataclasses import dataclass

import numpy as np
import torch

from compilebench.records.result import Mismatch
from compilebench.worker.check.distance import all_finite
from compilebench.worker.check.mantissa import has_lost_bits
from compilebench.worker.check.policy import HALF
from compilebench.worker.check.tolerance import Deviation
from compilebench.worker.check.tolerances import Tolerances
from compilebench.worker.check.trace import EagerRun, Place
from compilebench.worker.state.snapshot import Key, Role, Snapshot


class Significance(enum.Enum):
    ROUNDING = enum.auto()
    TIE = enum.auto()  # integers differ only where eager runs do
    UNKNOWN = enum.auto()  # the type or shape differs, but so it does between eager runs
    WRONG = enum.auto()


@dataclass(frozen=True)
class Difference:
    call: int
    key: Key
    significance: Significance
    text: str = ""
    ratio: float | None = None  # None where it is not a matter of degree
    deviation: Deviation | None = None
    has_lost_bits: bool = False

    def mismatch(self, limit: float) -> Mismatch:
        """What triage needs to show it again."""
        role, name, found = self.key.role.name.lower(), self.key.name, self.deviation
        if self.has_lost_bits:
            return Mismatch(role=role, name=name, call=self.call, test="bits")
        if not found:
            return Mismatch(
                role=role, name=name, call=self.call, test="form" if self.ratio is None else "exact"
            )
        return Mismatch(
            role=role,
            name=name,
            call=self.call,
            test="worst" if found.is_worst_element else "rms",
            tolerance=min(math.sqrt(found.distance * limit * found.unit), found.distance / 2),
            largest=found.largest,
        )


def difference(
    snapshot: Snapshot | None, place: Place, eager: EagerRun, tolerances: Tolerances
) -> Difference | None:
    """None if there is nothing to say."""
    call, key = place
    expected = eager.trace[call].get(key)
    if snapshot is expected:
        return None
    if not snapshot or not expected or snapshot.form != expected.form:
        ours, theirs = (side.form if side else "nothing" for side in (snapshot, expected))
        significance = Significance.UNKNOWN if place in tolerances.varying_forms else Significance.WRONG
        return Difference(*place, significance, f"{ours}, where eager has {theirs}")
    if snapshot.values is None or expected.values is None:
        return None

    values, eagers = snapshot.values.cpu(), expected.values.cpu()
    is_untouched_input = key.role is Role.INPUT and key not in eager.changed[call]
    if is_untouched_input or not (tolerance := tolerances.at(eager, place)):
        return _exact_difference(values, eagers, place, tolerances.reference_at(eager, place), tolerances)
    if not (tolerance.is_finite and all_finite(values)):
        misplaced = _unequal(values, eagers) & ~(values.isfinite() & eagers.isfinite())
        if misplaced.any():
            return _wrong_elements(misplaced, values, eagers, place)
    found = tolerance.deviation(values)
    if found.ratio <= tolerances.policy.limit_for(eager.precision):
        # Under autocast, the noise of a float32 layer's neighbours would hide that it ran in 16 bits too.
        if (
            eager.precision in HALF
            and not tolerance.is_zero()
            and has_lost_bits(values, eagers, eager.precision)
        ):
            half = str(eager.precision).removeprefix("torch.")
            text = f"every value is rounded to {half}, where eager computes in float32"
            return Difference(*place, Significance.WRONG, text, math.inf, has_lost_bits=True)
        return Difference(*place, Significance.ROUNDING, ratio=found.ratio)
    return Difference(*place, Significance.WRONG, _error_text(found), found.ratio, found)


def _exact_difference(
    values: torch.Tensor,
    eagers: torch.Tensor,
    place: Place,
    reference: torch.Tensor | None,
    tolerances: Tolerances,
) -> Difference | None:
    wrong = _unequal(values, eagers)
    if not wrong.any():
        return None
    if reference is not None:
        wrong &= values != reference
    if ties := tolerances.ties.get(place):
        wrong &= ~ties.mask | (values.long() < ties.low) | (values.long() > ties.high)
    return (
        _wrong_elements(wrong, values, eagers, place) if wrong.any() else Difference(*place, Significance.TIE)
    )


def _unequal(values: torch.Tensor, eagers: torch.Tensor) -> torch.Tensor:
    return (values != eagers) & ~(values.isnan() & eagers.isnan())


def _wrong_elements(
    wrong: torch.Tensor, values: torch.Tensor, eagers: torch.Tensor, place: Place
) -> Difference:
    index = tuple(wrong.nonzero()[0].tolist())
    ours, theirs = (
        format(side[index].item(), ".6g" if side.is_floating_point() else "") for side in (values, eagers)
    )
    text = f"{int(wrong.sum())} of {wrong.numel()} values differ; at {list(index)} it has {ours}"
    return Difference(*place, Significance.WRONG, f"{text}, where eager has {theirs}", math.inf)


def _error_text(found: Deviation) -> str:
    ours, eagers = (distance / (found.size or 1) for distance in (found.distance, found.eager_distance))
    kind = "relative" if found.size else "absolute"
    measure = "in the worst element" if found.is_worst_element else "as a root mean square"
    return f"{kind} error {_scientific(ours, 1)} (eager: {_scientific(eagers, 0)}), {measure}"


def _scientific(value: float, digits: int) -> str:
    text = np.format_float_scientific(value, digits, unique=False, exp_digits=1)
    return text.replace(".e", "e") if value else "0"
