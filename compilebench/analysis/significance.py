"""How far a speedup moves between two runs by chance. Changes and errors are in natural logarithms."""

import math
from collections.abc import Sequence

from compilebench.records.stats import MANY, Error

FALSE_ALARMS = 0.01  # at most the chance that a comparison of identical runs calls any case slower
BETWEEN_RUNS = 0.015  # the standard deviation of a speedup from run to run, which no run's samples show


def margin(errors: Sequence[Error], tests: int = 1) -> float:
    """The least significant change: Welch's test, with Bonferroni's allowance for making many of them."""
    from scipy.special import stdtrit  # slow to import, and most commands never need it

    variance = 2 * BETWEEN_RUNS**2 + sum(error.size**2 for error in errors)
    doubt = sum(error.size**4 / error.freedom for error in errors)
    freedom = min(variance**2 / doubt, MANY) if doubt else MANY
    return float(stdtrit(freedom, 1 - FALSE_ALARMS / tests)) * math.sqrt(variance)
