"""The speedup and its interval, from paired samples."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

TRIMMED = 0.2  # of the pairs, at each end
NOISY = 0.05  # an interval that reaches further than this from the speedup is flagged


class Speedup(NamedTuple):
    value: float
    low: float
    high: float
    eager_s: float
    compiled_s: float

    @property
    def uncertainty(self) -> float:
        return self.high / self.value - 1

    @property
    def added_s(self) -> float:
        return self.compiled_s - self.eager_s

    @property
    def noisy(self) -> bool:
        return self.uncertainty > NOISY


def estimate_speedup(eager: Sequence[float], compiled: Sequence[float]) -> Speedup:
    """The trimmed mean of the pairs' log ratios, with Tukey and McLaughlin's 95% interval.

    Pairing cancels a machine's slow drift, and trimming drops the pairs that something interrupted.
    The two latencies lie either side of the median pair, so their ratio is the speedup.
    """
    from scipy.special import stdtrit  # slow to import, and most commands never need it

    logs = sorted(math.log(e / c) for e, c in zip(eager, compiled, strict=True))
    cut = int(TRIMMED * len(logs))
    kept = logs[cut : len(logs) - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    variance = statistics.variance(winsorised) * (len(logs) - 1) / (len(kept) * (len(kept) - 1))
    reach = float(stdtrit(len(kept) - 1, 0.975)) * math.sqrt(variance)
    centre = statistics.fmean(kept)
    level = statistics.median(math.sqrt(e * c) for e, c in zip(eager, compiled, strict=True))
    return Speedup(
        value=math.exp(centre),
        low=math.exp(centre - reach),
        high=math.exp(centre + reach),
        eager_s=level * math.exp(centre / 2),
        compiled_s=level * math.exp(-centre / 2),
    )
