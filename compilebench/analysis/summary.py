"""Pass rates and geometric means, for each suite, backend and configuration of one run."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from compilebench.analysis.point import Group, Point
from compilebench.records.result import Status
from compilebench.views.terminal import conditions


class Mean(NamedTuple):
    value: float
    cases: int


@dataclass(frozen=True)
class Summary:
    points: list[Point]

    @property
    def counts(self) -> dict[str, int]:
        """By status: passes first and skips last."""
        counts = Counter(point.status for point in self.points).most_common()
        return dict(sorted(counts, key=lambda item: (item[0] != Status.PASS, item[0] == Status.SKIPPED)))

    @property
    def passed(self) -> int:
        return sum(point.status == Status.PASS for point in self.points)

    @property
    def due(self) -> int:
        """Every case but those skipped on purpose. An unfinished one counts against the pass rate."""
        return sum(point.status != Status.SKIPPED for point in self.points)

    @property
    def pass_rate(self) -> str:
        """Rounded down, so that 100% means every case."""
        return f"{1000 * self.passed // self.due / 10:g}%" if self.due else ""

    @property
    def verdict(self) -> str:
        return f"{self.passed} of {self.due} passed"

    @property
    def conditions(self) -> str:
        times = [point.compiled for point in self.points if point.compiled]
        return conditions(*times) if times else ""

    def mean(self, figure: str) -> Mean | None:
        """The geometric mean of a field of `Point`, over the cases that have it."""
        values = [value for point in self.points if (value := point.averaged(figure))]
        return Mean(statistics.geometric_mean(values), len(values)) if values else None


def summaries(points: Iterable[Point]) -> dict[Group, Summary]:
    groups: defaultdict[Group, list[Point]] = defaultdict(list)
    for point in points:
        groups[point.group].append(point)
    return {group: Summary(groups[group]) for group in sorted(groups)}
