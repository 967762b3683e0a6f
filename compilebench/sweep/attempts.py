"""Decides, each time a case's process ends, whether the case has its result or must run once more."""

from dataclasses import dataclass, field

from compilebench.options import Settings
from compilebench.result import Result, Status


@dataclass
class Attempts:
    """Of one case."""

    settings: Settings
    _results: list[Result] = field(default_factory=list)
    _batched_failure: Result | None = None
    _cold_pass: Result | None = None

    @property
    def may_batch(self) -> bool:
        return self.settings.accuracy and not self.settings.stock_build and self._batched_failure is None

    @property
    def is_warm(self) -> bool:
        """Whether the next process is to find the last one's cache."""
        return self._cold_pass is not None

    def record(self, result: Result) -> Result | None:
        """The case's result, or None if it must run again."""
        if result.batched and not result:
            self._batched_failure = result
            return None
        if self._cold_pass is not None:
            result, self._cold_pass = _with_warm_start(self._cold_pass, result), None
        elif result and self.settings.warm_start:
            self._cold_pass = result
            return None
        # The stock build's pass does not undo a wrong result or a crash: either may be a rare fault.
        failure = self._batched_failure
        if result and failure is not None and failure.status not in (Status.TIMEOUT, Status.OOM):
            self._results.insert(0, _prefixed(failure, "with batched builds"))
        self._results.append(result)

        first, statuses = self._results[0], tuple(attempt.status for attempt in self._results)
        if result.status is not first.status:
            reason = f"attempts disagreed ({', '.join(statuses)}). The first: {first.reason}"
            return first.model_copy(update={"status": Status.FLAKY, "reason": reason, "attempts": statuses})
        if result.status.is_failure and len(statuses) <= self.settings.retries:
            return None
        return result.model_copy(update={"attempts": statuses})


def _with_warm_start(cold: Result, warm: Result) -> Result:
    """What comes out of a cache is checked too."""
    if not warm:
        return _prefixed(warm, "on a warm cache")
    return cold.model_copy(update={"warm_compile_time": warm.compile_time})


def _prefixed(result: Result, circumstance: str) -> Result:
    return result.model_copy(update={"reason": f"{circumstance}, {result.reason}"})
