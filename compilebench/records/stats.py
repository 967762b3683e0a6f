"""The speedup and its interval from paired samples, and how far it moves between runs by chance."""

import functools
import math
import operator
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

TRIMMED = 0.2  # of the pairs, at each end
NOISY = 0.05  # an interval that reaches further than this from the speedup is flagged
FALSE_ALARMS = 0.01  # at most the chance that a comparison of identical runs calls any case slower
BETWEEN_RUNS = 0.015  # the standard deviation of a speedup from run to run, which no run's samples show
MANY = 1e6  # degrees of freedom, where an error is taken as known


class Error(NamedTuple):
    """A standard error."""

    size: float
    freedom: float


class Speedup(NamedTuple):
    value: float
    low: float
    high: float
    eager_s: float
    compiled_s: float
    error: Error  # of the logarithm of `value`

    @property
    def uncertainty(self) -> float:
        return self.high / self.value - 1

    @property
    def added_s(self) -> float:
        return self.compiled_s - self.eager_s

    @property
    def noisy(self) -> bool:
        return self.uncertainty > NOISY


def trimmed_mean(values: Iterable[float]) -> tuple[float, Error]:
    """With Tukey and McLaughlin's standard error."""
    ordered = sorted(values)
    cut = int(TRIMMED * len(ordered))
    kept = ordered[cut : len(ordered) - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    centre = statistics.fmean(winsorised)
    variance = math.fsum([(value - centre) ** 2 for value in winsorised]) / (len(kept) * (len(kept) - 1))
    return statistics.fmean(kept), Error(math.sqrt(variance), len(kept) - 1)


def estimate_speedup(eager: Sequence[float], compiled: Sequence[float]) -> Speedup:
    """The trimmed mean of the pairs' log ratios, with its 95% interval.

    Pairing cancels a machine's slow drift, and trimming drops the pairs that something interrupted.
    The two latencies lie either side of the median pair, so their ratio is the speedup.
    """
    if len(eager) != len(compiled):
        raise ValueError("the samples do not pair up")
    centre, error = trimmed_mean(map(math.log, map(operator.truediv, eager, compiled)))
    reach = student_95(int(error.freedom)) * error.size
    level = statistics.median(map(math.sqrt, map(operator.mul, eager, compiled)))
    return Speedup(
        value=math.exp(centre),
        low=math.exp(centre - reach),
        high=math.exp(centre + reach),
        eager_s=level * math.exp(centre / 2),
        compiled_s=level * math.exp(-centre / 2),
        error=error,
    )


@functools.cache
def student_95(freedom: int) -> float:
    """The half-width of a 95% interval of Student's t. Importing SciPy for it would double `show`'s time.

    With whole degrees of freedom, the chance within an angle atan(t / sqrt(freedom)) is a finite sum
    (Abramowitz and Stegun, 26.7.3 and 26.7.4). It is concave, so Newton's method climbs to the angle from 0.
    """
    angle, is_odd = 0.0, freedom % 2
    while True:
        cosine = math.cos(angle)
        total, term = 0.0, 2 / math.pi * cosine if is_odd else 1.0
        for power in range(is_odd, freedom, 2):
            total += term
            term *= cosine**2 * (power + 1) / (power + 2)
        chance = math.sin(angle) * total + is_odd * 2 / math.pi * angle
        step = (0.95 - chance) / (freedom * term / cosine)
        angle += step
        if step < 1e-9 * angle:
            return math.sqrt(freedom) * math.tan(angle)


def margin(errors: Sequence[Error], tests: int = 1) -> float:
    """The smallest significant change of a log speedup: Welch's test, with Bonferroni's correction."""
    from scipy.special import stdtrit  # slow to import, and most commands never need it

    variance = 2 * BETWEEN_RUNS**2 + sum(error.size**2 for error in errors)
    doubt = sum(error.size**4 / error.freedom for error in errors)
    freedom = min(variance**2 / doubt, MANY) if doubt else MANY
    return float(stdtrit(freedom, 1 - FALSE_ALARMS / tests)) * math.sqrt(variance)
