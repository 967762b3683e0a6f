"""The tally of statuses, the pass rate and the geometric means of some rows, for every view."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from compilebench.records.result import CompileTime, Status
from compilebench.runs.rows import NOT_FINISHED, Group, Row

PLACES: dict[str, int] = {Status.PASS: -1, NOT_FINISHED: 1, Status.SKIPPED: 2}  # failures come at 0


class Mean(NamedTuple):
    """A geometric mean."""

    value: float
    cases: int

    @classmethod
    def of(cls, values: Collection[float]) -> "Mean":
        return cls(statistics.geometric_mean(values), len(values))


@dataclass(frozen=True)
class Summary:
    rows: list[Row]

    @cached_property
    def counts(self) -> Counter[str]:
        """By status: passes, then failures with the commonest first, then unfinished cases and skips."""
        counts = Counter(row.shown_status for row in self.rows).most_common()
        return Counter(dict(sorted(counts, key=lambda item: PLACES.get(item[0], 0))))

    @property
    def passed(self) -> int:
        return self.counts[Status.PASS]

    @property
    def due(self) -> int:
        """Every case but those skipped on purpose. An unfinished one counts against the pass rate."""
        return len(self.rows) - self.counts[Status.SKIPPED]

    @property
    def pass_rate(self) -> str:
        """Rounded down, so that 100% means every case."""
        return f"{1000 * self.passed // self.due / 10:g}%" if self.due else ""

    @property
    def headline(self) -> str:
        return f"{self.passed} of {self.due} passed"

    @property
    def tally(self) -> str:
        others = (f"{count} {status}" for status, count in self.counts.items() if status != Status.PASS)
        return ", ".join([self.headline, *others])

    @property
    def conditions(self) -> str:
        return compile_conditions(*(row.compiled for row in self.rows if row.compiled))

    def mean(self, field: str) -> Mean | None:
        """The geometric mean of a field of `Row`, over the cases that count towards it."""
        values = [getattr(row, field) for row in averaged(self.rows, field)]
        return Mean.of(values) if values else None


def summaries(rows: Iterable[Row]) -> dict[Group, Summary]:
    groups: defaultdict[Group, list[Row]] = defaultdict(list)
    for row in rows:
        groups[row.group].append(row)
    return {group: Summary(groups[group]) for group in sorted(groups)}


def averaged(rows: Iterable[Row], field: str) -> list[Row]:
    """The rows that count towards a field's mean. A case that measures the overhead of a call does not."""
    return [row for row in rows if getattr(row, field) and not row.is_overhead]


def compile_conditions(*times: CompileTime) -> str:
    """Whether these compiles were cold, and whether they had the machine to themselves."""
    if not times:
        return ""
    cache = "cold" if times[0].cache == "cold" else "caches kept"
    company = {"alone" if time.alone else "sharing the machine" for time in times}
    return f"{cache}, {company.pop() if len(company) == 1 else 'some sharing the machine'}"
