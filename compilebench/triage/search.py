"""Confirms a failure, and looks for less and less that still shows it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from compilebench.records.failures import symptom
from compilebench.records.result import Result, Status
from compilebench.triage.prober import Prober, Trial, TrialResult

CONFIRMATIONS = 2


class Search:
    def __init__(self, prober: Prober, first: TrialResult, is_steady: bool) -> None:
        self.prober = prober
        self.trail = [first]  # each shows the failure, with less than the one before
        self.is_steady = is_steady

    @property
    def smallest(self) -> Trial:
        return self.trail[-1].trial

    def is_same(self, tried: TrialResult) -> bool:
        first = self.trail[0]
        same_side = tried.process.reached_compiler == first.process.reached_compiler
        return same_side and symptom(tried.result) == symptom(first.result)

    def failing(self, trials: Iterable[Trial]) -> TrialResult | None:
        """The first that fails in the same way. A failure that comes and goes gets a second chance."""
        chances = range(1 if self.is_steady else 2)
        return self.prober.first((trial for trial in trials for _ in chances), self.is_same)

    def narrow(self, trials: Iterable[Trial]) -> bool:
        if found := self.failing(trials):
            self.trail.append(found)
        return found is not None

    def least(self, steps: Sequence[int], trial_at: Callable[[int], Trial], keep: bool = True) -> int:
        """The first of `steps` at which it fails. It fails at the last, and is taken to at all between."""
        low, high, ways = 0, len(steps) - 1, self.prober.slots + 1
        while low < high:
            points = sorted({low + (high - low) * part // ways for part in range(1, ways)})
            trials = [trial_at(steps[point]) for point in points]
            found = self.failing(trials)
            passed = trials.index(found.trial) if found else len(points)
            low = points[passed - 1] + 1 if passed else low
            if found:
                high = points[passed]
                self.trail += [found] * keep
        return steps[high]


def is_cured(tried: TrialResult) -> bool:
    """A few operators on one call may be too little for a pass, and still show that the failure is gone."""
    return tried.result.status in (Status.PASS, Status.INCONCLUSIVE) and tried.result.error_ratio is not None


def confirm(prober: Prober, original: Result, was_timed: bool) -> tuple[Search | None, str]:
    """The search to go on with, and how the failure behaves."""

    def recurs(tried: TrialResult) -> bool:
        if original.status is Status.FLAKY:
            return tried.result.status in original.attempts and not tried.result
        return symptom(tried.result) == symptom(original)

    trial = Trial(original.case).cut(callable=original.script and original.script.failed_callable)
    tries = prober.every([trial] * (1 if original.wrong else CONFIRMATIONS))
    if original.wrong:
        first = tries[0].result
        same_bits = first.compiled_digest == original.compiled_digest and first.reason == original.reason
        if recurs(tries[0]) and same_bits:
            return Search(
                prober, tries[0], True
            ), "a fresh process gave the very same bits, so it is deterministic"
        tries.append(prober.one(trial))
    if not all(map(recurs, tries)):
        # Only a timed run makes the many calls that some faults need.
        more = prober.every([replace(trial, timed=was_timed)] * CONFIRMATIONS)
        needs_timing = was_timed and all(map(recurs, more)) and not any(map(recurs, tries))
        tries = more if needs_timing else tries + more
    failed = list(filter(recurs, tries))
    count = f"{len(failed)} of {len(tries)} fresh processes"
    if not failed:
        return None, f"no: it failed so in {count}. The last gave {tries[-1].result}"
    is_steady = len(failed) == len(tries) and len({symptom(tried.result) for tried in failed}) == 1
    if not is_steady:
        how = "intermittent"
    elif len({tried.result.compiled_digest for tried in failed}) > 1:
        how = "not deterministic: the wrong values vary"
    else:
        how = "deterministic"
    return Search(prober, failed[0], is_steady), f"it failed in {count}, and is {how}"
