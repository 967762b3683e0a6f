"""Takes paired samples of two programs."""

import gc
import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from compilebench.records.result import Timing
from compilebench.records.stats import estimate_speedup

WARM_UP_S = 0.15
SHORTEST_SAMPLE_S = 1e-3  # quicker calls are averaged over several
FEWEST_PAIRS = 6
# After each of these many seconds, stop if the interval is this tight. The last is the budget.
LOOKS = ((0.4, 0.012), (0.8, 0.025), (1.4, 0.035), (3.0, 0.0))

# Entering a side is untimed, and gives the call to time.
Side = Callable[[], AbstractContextManager[Callable[[], object]]]


def sample(
    eager: Side,
    compiled: Side,
    clock: Callable[[], float] = time.perf_counter,
    fewest_pairs: int = FEWEST_PAIRS,
) -> Timing:
    """Alternate which side goes first, until the interval is tight or the budget is spent."""
    sides = eager, compiled
    samples: tuple[list[float], list[float]] = [], []
    collecting = gc.isenabled()
    gc.disable()
    try:
        warm_at = clock() + WARM_UP_S
        quickest = math.inf
        while math.isinf(quickest) or clock() < warm_at:
            quickest = min(quickest, *(_seconds(side, 1, clock) for side in sides))
        repeats = math.ceil(SHORTEST_SAMPLE_S / quickest)

        # Looking after every pair would stop on a lucky streak, and the interval would be too narrow.
        start = clock()
        for seconds, good_enough in LOOKS:
            while len(samples[0]) < fewest_pairs or clock() < start + seconds:
                for index in (0, 1, 1, 0):
                    samples[index].append(_seconds(sides[index], repeats, clock))
                gc.collect(0)
            if estimate_speedup(*samples).uncertainty < good_enough:
                break
    finally:
        if collecting:
            gc.enable()
    return Timing(eager_s=samples[0], compiled_s=samples[1])


def _seconds(side: Side, repeats: int, clock: Callable[[], float]) -> float:
    total = 0.0
    for _ in range(repeats):
        with side() as run:
            start = clock()
            run()
            total += clock() - start
    return total / repeats
