"""How compile CPU time changed over all the cases of two runs, in all and phase by phase.

A case has one sample, too few to show a small change. Together the cases show one that they share.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from compilebench.analysis.changes import LEAST_CHANGES, CaseChange, Change, Thresholds, beyond
from compilebench.records.result import Result
from compilebench.records.stats import MANY, Error, margin, student_95, trimmed_mean
from compilebench.runs.rows import Metric
from compilebench.runs.run_table import RunTable

NO_PHASE = "first_run"  # what is left of a difference between two calls, which may be next to nothing
BUILD = "build"  # a repeated compile finds its kernels built
ASSUMED_ERROR = 0.1  # of one pair, where there are too few to tell
FEWEST_PAIRS = 3
LEAST_SHARED_S = 0.1  # a case, for a change that several of them share

Phases = dict[str, float]  # CPU seconds
Seconds = tuple[float, float]  # old and new


class PhaseChange(NamedTuple):
    phase: str
    change: Change
    old_s: float  # a case
    shift: float
    reach: float  # of the 95% interval, either side of the shift
    pairs: int


def phase_changes(
    cases: Sequence[CaseChange], old: RunTable, new: RunTable, thresholds: Thresholds
) -> list[PhaseChange]:
    results = [
        (old.results[case.old.key], new.results[case.key])
        for case in cases
        if case.old and case.old.key in old.results and case.key in new.results
        if (figure := case.figures.get(Metric.COMPILE)) and figure.shift is not None
    ]
    firsts = [(_phases(before), _phases(after)) for before, after in results]
    pairings = [table.manifest and table.manifest.pairing for table in (old, new)]
    in_step = [
        both
        for before, after in (results if pairings[0] and pairings[0] == pairings[1] else ())
        for both in zip(before.repeated_compiles, after.repeated_compiles, strict=False)
    ]
    names = list(dict.fromkeys(name for before, _ in firsts for name in before if name != NO_PHASE))
    found = []
    for name in names:
        if name != BUILD and len(pairs := _seconds(in_step, [name])) >= FEWEST_PAIRS:
            shift, error = _estimate(pairs)
            change = beyond(shift, max(math.log1p(thresholds.threshold), margin([error], len(names))))
        elif pairs := _seconds(firsts, [name]):
            shift, error = _estimate(pairs)
            # A slower machine slows every phase, so what the others share is put down to that.
            others = _seconds(firsts, [other for other in names if other != name])
            change = shared_change(pairs, thresholds, _estimate(others)[0] if others else 0.0)
        else:
            continue
        reach = student_95(min(int(error.freedom), 1000)) * error.size
        level = statistics.geometric_mean(before for before, _ in pairs)
        found.append(PhaseChange(name, change, level, shift, reach, len(pairs)))
    return found


def shared_change(pairs: Sequence[Seconds], thresholds: Thresholds, control: float = 0.0) -> Change:
    """For compiles that ran at different times. `control` is a shift that may be the machine's doing."""
    shift, error = _estimate(pairs)
    before, after = map(statistics.fmean, zip(*pairs, strict=True))
    if abs(after - before) < (LEAST_SHARED_S if pairs[1:] else LEAST_CHANGES[Metric.COMPILE][1]):
        return Change.UNCHANGED
    drift = max(
        thresholds.drift_seen(shift), min(math.copysign(1, shift) * control, math.log1p(thresholds.drift))
    )
    least = thresholds.least(Metric.COMPILE) + drift
    return beyond(shift, max(least, margin([error])) if abs(shift) > least else least)


def _phases(result: Result) -> Phases:
    return result.compile_time.cpu_s_by_phase if result.compile_time else {}


def _seconds(pairs: Sequence[tuple[Phases, Phases]], names: Sequence[str]) -> list[Seconds]:
    sums = ([sum(side.get(name, 0.0) for name in names) for side in both] for both in pairs)
    return [(before, after) for before, after in sums if before > 0 and after > 0]


def _estimate(pairs: Sequence[Seconds]) -> tuple[float, Error]:
    shifts = [math.log(after / before) for before, after in pairs]
    if len(shifts) < FEWEST_PAIRS:
        return statistics.fmean(shifts), Error(ASSUMED_ERROR / math.sqrt(len(shifts)), MANY)
    return trimmed_mean(shifts)
