"""`--budget`: whenever there is room, the case that adds the most operators for its time starts next.

The choice is made as the sweep goes, because only then does it show how fast this machine is.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import timedelta

from compilebench.records.result import Result, Skip
from compilebench.sweep.plan import Planned

LATEST_START = 1.05  # a case starts only if it should end within this share of the budget
LATEST_END = 1.15  # and one that has not ended by then is stopped
FIRST_GUESS_S = 10.0  # the weight of the estimates themselves, beside what the first cases show


class Budget:
    def __init__(
        self,
        seconds: float,
        began: float,
        todo: Iterable[Planned],
        known: Mapping[str, Iterable[str]],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`known` has the operators, with their dtypes, that cases are known to execute, by id."""
        self._seconds, self._began, self._clock = seconds, began, clock
        self._waiting = {item.case.id: item for item in todo}
        self._running: dict[str, tuple[Planned, float]] = {}
        self._keys = {key: _keys(item, known.get(key, ())) for key, item in self._waiting.items()}
        self._covered: set[tuple[object, ...]] = set()
        self._unconfirmed: dict[str, Result] = {}
        self._count, self._done = len(self._waiting), 0
        self._expected_s = self._taken_s = FIRST_GUESS_S

    @property
    def is_over(self) -> bool:
        return self._clock() - self._began > LATEST_END * self._seconds

    def next(self) -> Planned | None:
        """None if no case fits in the time that is left. An unknown one is taken to add one operator."""
        left = LATEST_START * self._seconds - (self._clock() - self._began)
        claimed = self._covered.union(*(self._keys[key] for key in self._running))

        def worth(item: Planned) -> tuple[float, float]:
            keys = self._keys[item.case.id]
            return (len(keys - claimed) if keys else 1) / item.cost_s, -item.cost_s

        pace = self._taken_s / self._expected_s
        fitting = (item for item in self._waiting.values() if item.cost_s * pace <= left)
        if best := max(fitting, key=worth, default=None):
            self._running[best.case.id] = self._waiting.pop(best.case.id), self._clock()
        return best

    def attempted(self, result: Result) -> None:
        """The case will run again. If time runs out first, its failure must not be lost."""
        if result.status.is_failure:
            notes = (*result.notes, "the budget ran out before a second attempt could confirm this")
            self._unconfirmed[result.case.id] = result.model_copy(
                update={"notes": notes, "attempts": (result.status,)}
            )

    def ended(self, result: Result) -> None:
        item, began = self._running.pop(key := result.case.id)
        self._done += 1
        if result.operators:
            self._keys[key] = _keys(item, result.operators.with_dtypes)
            self._covered |= self._keys[key]
            self._expected_s += item.cost_s
            self._taken_s += self._clock() - began

    def left_out(self) -> Iterator[Result]:
        for key, (item, _) in self._running.items():
            stopped = Result.skipped(
                item.case, Skip.OVER_BUDGET, "it was still running when the time ran out"
            )
            yield self._unconfirmed.get(key, stopped)
        for item in self._waiting.values():
            yield Result.skipped(item.case, Skip.OVER_BUDGET, "other cases add more operators for their time")

    def summary(self) -> Iterator[str]:
        every, limit = set().union(*self._keys.values()), timedelta(seconds=round(self._seconds))
        yield (
            f"The budget of {limit} kept {self._done} of {self._count} cases, and {len(self._covered)} of the"
            f" {len(every)} operators and dtypes that they are known to have"
            f" ({len(self._covered) / max(1, len(every)):.0%})."
        )
        if unknown := sum(not self._keys[key] for key in self._waiting):
            yield f"The operators of {unknown} cases are not known until they have been run."
        if stopped := [key for key in self._running if key not in self._unconfirmed]:
            yield f"These were stopped, and have no verdict: {', '.join(stopped)}"


def _keys(item: Planned, operators: Iterable[str]) -> set[tuple[object, ...]]:
    """An operator that one configuration has covered is still new to another."""
    return {(operator, item.case.configuration) for operator in operators}
