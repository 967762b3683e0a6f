"""Decides, each time a case's process ends, whether the case has its result or how it must run once more."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from enum import Enum, auto

from compilebench.records.options import Settings
from compilebench.records.result import Result, Status


class Cache(Enum):
    KEPT = auto()  # the one that earlier runs filled
    EMPTY = auto()
    REFILLED = auto()  # the one that the last attempt on an empty cache filled


@dataclass(frozen=True)
class Attempt:
    """How one process of a case is run."""

    unity_build: bool
    cache: Cache
    is_repeat: bool = False  # of the compile alone, for its time


# It yields each attempt to make, is sent that attempt's result, and returns the result to report.
Series = Generator[Attempt, Result, Result]


class Attempts:
    """The attempts at one case. `next` is the one to make now."""

    def __init__(
        self, settings: Settings, kept_is_empty: bool = False, avoids_kept: bool = False, repeats: int = 0
    ) -> None:
        """`repeats` is how often a case that passes is compiled again."""
        self.avoids_kept = avoids_kept  # it starts on an empty cache, whose files may then be kept
        self._repeats = repeats
        self.replaces_cache = False  # the kept one was at fault, and the refilled one is sound
        self._settings = settings
        self._kept_is_empty = kept_is_empty
        self._series = self._all()
        self.next = next(self._series)

    @property
    def is_warm(self) -> bool:
        """Whether the next process is the one that --warm-start asks for."""
        return self._settings.warm_start and self.next.cache is Cache.REFILLED

    def record(self, result: Result) -> Result | None:
        """The case's result, or None if it must run again."""
        try:
            self.next = self._series.send(result)
        except StopIteration as end:
            final: Result = end.value
            return final
        return None

    def _all(self) -> Series:
        settings = self._settings
        attempt = Attempt(settings.accuracy and not settings.stock_build, Cache.EMPTY)
        if settings.cache == "cold" or self.avoids_kept:
            first = yield from self._cold(attempt)
        elif self._kept_is_empty:  # so nothing that was kept can be at fault
            first = yield from _confirmed((yield replace(attempt, cache=Cache.KEPT)), Cache.EMPTY)
        else:
            first = yield from self._kept(attempt)
        statuses = first.attempts or (first.status,)
        while (
            first.status.is_failure and first.status is not Status.FLAKY and len(statuses) <= settings.retries
        ):
            again = yield from self._cold(replace(self.next, cache=Cache.EMPTY))
            statuses += again.attempts or (again.status,)
            first = again if again.status is first.status else _flaky(first, statuses)
        times = []
        for _ in range(self._repeats if first and first.compile_time else 0):
            if not (time := (yield Attempt(False, Cache.REFILLED, is_repeat=True)).compile_time):
                break
            times.append(time.cpu_s_by_phase)
        return first.model_copy(update={"attempts": statuses, "repeated_compiles": tuple(times)})

    def _cold(self, attempt: Attempt) -> Series:
        result = yield from _confirmed((yield attempt), Cache.EMPTY)
        if not result or not self._settings.warm_start:
            return result
        warm = yield replace(attempt, cache=Cache.REFILLED)
        if not warm:  # what comes out of a cache is checked too
            return _prefixed(warm, "on a warm cache")
        return result.model_copy(update={"warm_compile_time": warm.compile_time})

    def _kept(self, attempt: Attempt) -> Series:
        kept = yield replace(attempt, cache=Cache.KEPT)
        if not kept.status.is_failure:
            return kept
        cold = yield from self._cold(replace(attempt, unity_build=attempt.unity_build and not kept.batched))
        if not cold:
            return cold if cold.status is kept.status else _noted(cold, f"on the kept cache it gave {kept}")
        is_wrong = kept.status is Status.FAIL_ACCURACY
        # A wrong result that the same cache does not give again may be a rare fault of the compiler's.
        if is_wrong and (yield replace(attempt, cache=Cache.KEPT)):
            return _flaky(_prefixed(kept, "on the kept cache"), (kept.status, Status.PASS))
        # Torch's cache may itself be the faulty part, and so may the unity build.
        if is_wrong or kept.batched:
            again = yield from _confirmed((yield replace(attempt, cache=Cache.REFILLED)), Cache.REFILLED)
            if again.status is Status.FLAKY:
                return again
            if again.status is Status.FAIL_ACCURACY or (is_wrong and not again):
                return _prefixed(again, "on a warm cache")
        self.replaces_cache = True
        return _noted(cold, f"it passed on an empty cache, which has replaced the kept one. That gave {kept}")


def _confirmed(result: Result, cache: Cache) -> Series:
    """A unity build's failure is run again on the stock toolchain."""
    if result or not result.batched:
        return result
    stock = yield Attempt(unity_build=False, cache=cache)
    # The stock build's pass does not undo a wrong result or a crash: either may be a rare fault.
    if stock and result.status not in (Status.TIMEOUT, Status.OOM):
        return _flaky(_prefixed(result, "with unity builds"), (result.status, stock.status))
    return stock


def _flaky(first: Result, statuses: tuple[Status, ...]) -> Result:
    reason = f"attempts disagreed ({', '.join(statuses)}). The first: {first.reason}"
    return first.model_copy(update={"status": Status.FLAKY, "reason": reason, "attempts": statuses})


def _prefixed(result: Result, circumstance: str) -> Result:
    return result.model_copy(update={"reason": f"{circumstance}, {result.reason}"})


def _noted(result: Result, note: str) -> Result:
    return result.model_copy(update={"notes": (*result.notes, note)})
