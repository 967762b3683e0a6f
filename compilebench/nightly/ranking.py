"""Which configurations the samples leave as candidates for the fastest."""

import math
import statistics
from collections.abc import Sequence

from compilebench.nightly.significance import margin, sampling_error
from compilebench.result import Result
from compilebench.stats import Error, trimmed_mean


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
    timed = {name: results for name, results in passed.items() if all(result.timing for result in results)}
    slower = {
        name
        for name, results in timed.items()
        if any(_beats(other, results, len(timed) - 1) for other in timed.values() if other is not results)
    }
    return [name for name in passed if timed and name not in slower]


def _beats(ours: list[Result], theirs: list[Result], tests: int) -> bool:
    lead = statistics.fmean(map(_lead, ours, theirs))
    errors = [Error(size / len(ours), freedom) for size, freedom in map(_error, ours + theirs)]
    return lead > margin(errors, tests)


def _lead(ours: Result, theirs: Result) -> float:
    """The log ratio of the compiled times an item. Speedups compare only where eager is the same program."""
    assert ours.timing and theirs.timing
    we, they = ours.timing.speedup, theirs.timing.speedup
    lead = math.log(they.compiled_s / (theirs.batch_size or 1) / (we.compiled_s / (ours.batch_size or 1)))
    if ours.case.eager_side == theirs.case.eager_side:  # a lead that eager shares is the machine's doing
        return min(lead, math.log(we.value / they.value))
    return lead


def _error(result: Result) -> Error:
    """The compiled latency is derived from the speedup, so it is no surer than that or than its samples."""
    assert result.timing
    return max(sampling_error(result.timing), trimmed_mean(map(math.log, result.timing.compiled_s))[1])
