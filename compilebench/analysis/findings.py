"""Where results and an expected file agree, and where they do not."""

import re
from dataclasses import dataclass
from enum import StrEnum

from compilebench.analysis.pairing import spellings
from compilebench.analysis.scope import Scope
from compilebench.records.result import Status
from compilebench.runs.expected import UNCHECKED_PASS, Expected
from compilebench.runs.rows import Row
from compilebench.runs.run_table import RunTable

UPSTREAM_EAGER_FAILURE = re.compile(r"eager_\w+_run_fail")
PASSING = (Status.PASS, UNCHECKED_PASS)


class Match(StrEnum):
    """How a result relates to its row in the file."""

    NEW_FAILURE = "new failure"
    VANISHED = "vanished"
    UNFINISHED = "not finished"
    SKIPPED = "now skipped"
    CHANGED = "changed status"
    BREAKS = "graph breaks"
    OFFLOADS_LESS = "offloads less"
    FIXED = "fixed"
    NEW_CASE = "new case"
    KNOWN_FAILURE = "known failure"
    UNLISTED = "skipped, unlisted"
    AS_EXPECTED = "as expected"
    LEFT_OUT = "left out"

    @property
    def is_change(self) -> bool:
        return self not in (Match.KNOWN_FAILURE, Match.UNLISTED, Match.AS_EXPECTED, Match.LEFT_OUT)


@dataclass(frozen=True)
class Finding:
    match: Match
    key: str
    expected: Row | None
    actual: Row | None
    left_out: str = ""  # why, if on purpose

    @property
    def ran(self) -> bool:
        return self.actual is not None and self.actual.ran


def find(expected: Expected, results: RunTable) -> list[Finding]:
    """One for every case on either side."""
    scope = Scope(results, expected.by_name)
    wanted = {real: expected.rows[typed] for typed, real in spellings(expected.rows, results.rows).items()}
    findings = []
    for key in sorted({*wanted, *results.rows}):
        want, got = wanted.get(key), results.rows.get(key)
        why = scope.left_out(got or wanted[key], got)
        findings.append(Finding(Match.LEFT_OUT if why else _match(want, got), key, want, got, why))
    return findings


def accepted(findings: list[Finding], prune: bool, counters: bool) -> dict[str, Row]:
    """The rows that expect these results. `counters` renews every figure that a result has a cell for."""
    rows = {}
    for finding in findings:
        want, got = finding.expected, finding.actual
        if got and finding.match not in (Match.UNFINISHED, Match.UNLISTED, Match.LEFT_OUT):
            rows[finding.key] = _renewed(want, got, counters)
        elif want and (not prune or finding.match is Match.UNFINISHED):
            rows[finding.key] = want
    return rows


def _renewed(want: Row | None, got: Row, counters: bool) -> Row:
    if want and _match(want, got) in (Match.AS_EXPECTED, Match.KNOWN_FAILURE) and got.graph_breaks is None:
        return want
    fresh = {name: cell for name, cell in got.cells.items() if counters and name != "note"}
    if want and _is_under_floor(want, got):
        fresh["offloaded"] = got.offloaded
    return got._replace(cells={**(want.cells if want else {}), **fresh})


def _match(want: Row | None, got: Row | None) -> Match:
    if not got:
        return Match.VANISHED
    if got.unfinished:
        return Match.UNFINISHED
    if not got.ran:
        return Match.UNLISTED if not want else Match.AS_EXPECTED if _same(want, got) else Match.SKIPPED
    if not want:
        return Match.NEW_CASE if got.status in PASSING else Match.NEW_FAILURE
    if not _same(want, got):
        if got.passed:
            return Match.FIXED
        return Match.NEW_FAILURE if want.status in PASSING and got.status not in PASSING else Match.CHANGED
    if _is_under_floor(want, got):
        return Match.OFFLOADS_LESS
    # A case that failed may not have got as far as a count.
    counted = got.graph_breaks is not None or got.passed
    if counted and want.graph_breaks not in (None, got.graph_breaks):
        return Match.BREAKS
    return Match.AS_EXPECTED if got.status in PASSING else Match.KNOWN_FAILURE


def _is_under_floor(want: Row, got: Row) -> bool:
    """A pass that was not measured has not shown that it reaches the floor."""
    return got.passed and (got.offloaded or 0) < (want.offloaded or 0)


def _same(want: Row, got: Row) -> bool:
    if got.status == Status.EAGER_FAIL_TO_RUN and UPSTREAM_EAGER_FAILURE.fullmatch(want.status):
        return True
    return want.status == got.status
