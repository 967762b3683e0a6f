"""Takes paired samples of two programs."""

import gc
import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from compilebench.result import Timing
from compilebench.stats import estimate_speedup

WARM_UP_S = 0.15
SHORTEST_SAMPLE_S = 1e-3  # quicker calls are averaged over several
FEWEST_PAIRS = 6
FEWEST_PAIRS_TO_STOP_EARLY = 12
TIGHT = 0.01
BUDGET_S = 1.5

# Entering a side is untimed, and gives the call to time.
Side = Callable[[], AbstractContextManager[Callable[[], object]]]


def sample(eager: Side, compiled: Side, clock: Callable[[], float] = time.perf_counter) -> Timing:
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

        deadline = clock() + BUDGET_S
        next_look = FEWEST_PAIRS_TO_STOP_EARLY
        while len(samples[0]) < FEWEST_PAIRS or clock() < deadline:
            for index in (0, 1, 1, 0):
                samples[index].append(_seconds(sides[index], repeats, clock))
            gc.collect(0)
            # Looking after every pair would stop on a lucky streak, and the interval would be too narrow.
            if len(samples[0]) >= next_look:
                next_look *= 2
                if estimate_speedup(*samples).uncertainty < TIGHT:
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
