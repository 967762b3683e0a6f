"""Which configurations the samples leave as candidates for the fastest."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from compilebench.records.result import Result
from compilebench.records.stats import Error, margin, trimmed_mean


class Latency(NamedTuple):
    """Of a compiled model, in natural logarithms."""

    per_item: float
    speedup: float
    error: Error
    eager_side: str


def fastest(rows: Sequence[dict[str, Result]]) -> list[str]:
    """Of the configurations that passed in every row, those that no other is surely faster than.

    A row is one model's results, by configuration. If none of those was timed throughout, the list is empty.
    """
    passed = {
        name: [row[name] for row in rows]
        for first in rows[:1]
        for name in first
        if all(row.get(name) for row in rows)
    }
    timed = {
        name: list(map(_latency, results))
        for name, results in passed.items()
        if all(result.timing for result in results)
    }
    slower = {
        name
        for name, own in timed.items()
        if any(_beats(other, own, len(timed) - 1) for other in timed.values() if other is not own)
    }
    return [name for name in passed if timed and name not in slower]


def _latency(result: Result) -> Latency:
    """It is derived from the speedup, so it is no surer than that or than its own samples."""
    assert result.timing
    speedup = result.timing.speedup
    return Latency(
        per_item=math.log(speedup.compiled_s / (result.batch_size or 1)),
        speedup=math.log(speedup.value),
        error=max(speedup.error, trimmed_mean(map(math.log, result.timing.compiled_s))[1]),
        eager_side=result.case.eager_side,
    )


def _beats(ours: list[Latency], theirs: list[Latency], tests: int) -> bool:
    errors = [Error(each.error.size / len(ours), each.error.freedom) for each in ours + theirs]
    return statistics.fmean(map(_lead, ours, theirs)) > margin(errors, tests)


def _lead(ours: Latency, theirs: Latency) -> float:
    """Where eager is the same program on both sides, a lead that it shares is the machine's doing."""
    lead = theirs.per_item - ours.per_item
    return min(lead, ours.speedup - theirs.speedup) if ours.eager_side == theirs.eager_side else lead
