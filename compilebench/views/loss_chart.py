"""Where a script's losses go in a chart. Positions are percentages, from the left and from the top."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from compilebench.records.script import ScriptRun

LARGEST = 1e300  # the height of a chart must itself be finite
REACH = 2  # a compiled loss may stretch the scale by this many times eager's own range


class Curve(NamedTuple):
    side: str
    path: str  # in SVG's notation, with a gap for each loss that is not drawn
    gaps: str  # a dot on the chart's edge for each of those
    note: str  # on the first of them


class LossChart(NamedTuple):
    steps: int
    low: str
    high: str
    curves: list[Curve]
    parted: float | None


def loss_chart(script: ScriptRun | None) -> LossChart | None:
    if not script or not (steps := max(len(script.eager_losses), len(script.compiled_losses))):
        return None
    steps = max(steps, script.parted_at or 0)
    low, high = _scale(script)
    sides = {"eager": script.eager_losses, "compiled": script.compiled_losses}
    curves = [_curve(side, losses, steps, low, high) for side, losses in sides.items() if losses]
    parted = _across(script.parted_at, steps) if script.parted_at else None
    digits = next((count for count in range(3, 17) if f"{low:.{count}g}" != f"{high:.{count}g}"), 17)
    return LossChart(steps, f"{low:.{digits}g}", f"{high:.{digits}g}", curves, parted)


def _scale(script: ScriptRun) -> tuple[float, float]:
    """A compiled loss that explodes is left off the scale, where it would flatten eager's curve."""
    eager, compiled = (
        [loss for loss in losses if abs(loss) < LARGEST]
        for losses in (script.eager_losses, script.compiled_losses)
    )
    base = eager or compiled or [0.0]
    low, high = min(base), max(base)
    reach = REACH * ((high - low) or abs(high) or 1)
    shown = [low, high, *(loss for loss in compiled if low - reach <= loss <= high + reach)]
    return (min(shown), max(shown)) if min(shown) < max(shown) else (low - reach / 4, high + reach / 4)


def _curve(side: str, losses: Sequence[float], steps: int, low: float, high: float) -> Curve:
    path, gaps, note = "", "", ""
    for is_drawn, run in itertools.groupby(enumerate(losses, 1), lambda item: low <= item[1] <= high):
        points = list(run)
        if is_drawn:
            places = (
                f"{_across(step, steps)},{100 * (high - loss) / (high - low):.1f}" for step, loss in points
            )
            path += f"M{' '.join(places)}h0"  # with round ends, a line of no length shows a lone point
        else:
            gaps += "".join(f"M{_across(step, steps)},{100 * (loss < low)}h0" for step, loss in points)
            step, loss = points[0]
            note = note or f"The {side} loss is {loss:.4g} at step {step}."
    return Curve(side, path, gaps, note)


def _across(step: int, steps: int) -> float:
    return round(100 * (step - 1) / (steps - 1), 2) if steps > 1 else 50.0
