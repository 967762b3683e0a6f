"""Finds the configurations that may be the fastest, as far as their samples can tell."""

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


def fastest(models: Sequence[dict[str, Result]]) -> list[str]:
    """Of the configurations that passed on every model, those that no other is surely faster than.

    Each item is one model's results, by configuration. The list is empty if none was timed on every model.
    """
    passed = {
        name: [model[name] for model in models]
        for first in models[:1]
        for name in first
        if all(model.get(name) for model in models)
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
    """The latency is derived from the speedup, so its error is the larger of theirs."""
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
    """If both sides have the same eager run, a lead that eager shares is put down to the machine."""
    lead = theirs.per_item - ours.per_item
    return min(lead, ours.speedup - theirs.speedup) if ours.eager_side == theirs.eager_side else lead
