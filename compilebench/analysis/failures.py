"""The newest run's failures: since when each has failed, and whether an expected file knows it."""

from collections.abc import Iterable
from typing import NamedTuple

from compilebench.analysis.findings import Finding, Match
from compilebench.analysis.pairing import name_of
from compilebench.runs.history import History
from compilebench.runs.rows import Row

KNOWN = (Match.KNOWN_FAILURE, Match.BREAKS)  # the file has the status that the case has


class Failure(NamedTuple):
    row: Row
    first_failed: int  # the first night after `last_passed` on which it failed
    last_passed: int | None
    finding: Finding | None  # None without an expected file

    @property
    def is_known(self) -> bool:
        return self.finding is not None and self.finding.match in KNOWN


def failures(history: History, findings: Iterable[Finding]) -> list[Failure]:
    """Known failures last, and otherwise the most recent first."""
    by_key = {finding.key: finding for finding in findings}
    found = [
        Failure(row, *_onset(history.by_case[key]), by_key.get(key) or by_key.get(name_of(row)))
        for key, row in history.nights[-1].rows.items()
        if row.failed
    ]
    return sorted(found, key=lambda failure: (failure.is_known, -failure.first_failed))


def _onset(rows: list[Row | None]) -> tuple[int, int | None]:
    """A night on which the case did not run neither starts a failure nor ends one."""
    first = len(rows) - 1
    for night in reversed(range(first)):
        if row := rows[night]:
            if row.passed:
                return first, night
            if row.failed:
                first = night
    return first, None
