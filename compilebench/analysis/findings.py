"""Where results and an expected file agree, and where they do not."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum

from compilebench.analysis.coverage import Coverage
from compilebench.analysis.outcomes import UNCHECKED_PASS, Outcome, spellings
from compilebench.records.result import Status

UPSTREAM_EAGER_FAILURE = re.compile(r"eager_\w+_run_fail")
PASSING = (Status.PASS, UNCHECKED_PASS)


class Kind(StrEnum):
    NEW_FAILURE = "new failure"
    VANISHED = "vanished"
    UNFINISHED = "not finished"
    SKIPPED = "now skipped"
    CHANGED = "changed status"
    BREAKS = "graph breaks"
    FIXED = "fixed"
    NEW_CASE = "new case"
    KNOWN_FAILURE = "known failure"
    UNLISTED = "skipped, unlisted"
    AS_EXPECTED = "as expected"
    LEFT_OUT = "left out"

    @property
    def is_change(self) -> bool:
        return self not in (Kind.KNOWN_FAILURE, Kind.UNLISTED, Kind.AS_EXPECTED, Kind.LEFT_OUT)


@dataclass(frozen=True)
class Finding:
    kind: Kind
    key: str
    expected: Outcome | None
    actual: Outcome | None
    left_out: str = ""  # why, if on purpose

    @property
    def ran(self) -> bool:
        return self.actual is not None and self.actual.status != Status.SKIPPED


def find(expected: dict[str, Outcome], actual: dict[str, Outcome], coverage: Coverage) -> list[Finding]:
    """One for every case on either side."""
    expected = {real: expected[typed] for typed, real in spellings(expected, actual).items()}
    findings = []
    for key in sorted({*expected, *actual}):
        want, got = expected.get(key), actual.get(key)
        why = coverage.left_out(key, got)
        findings.append(Finding(Kind.LEFT_OUT if why else _kind(want, got), key, want, got, why))
    return findings


def accepted(findings: list[Finding], prune: bool, counters: bool) -> dict[str, Outcome]:
    """The rows that expect these results. `counters` renews every figure that a result has a cell for."""
    rows = {}
    for finding in findings:
        want, got = finding.expected, finding.actual
        if got and finding.kind not in (Kind.UNFINISHED, Kind.UNLISTED, Kind.LEFT_OUT):
            rows[finding.key] = _renewed(want, got, counters)
        elif want and (not prune or finding.kind is Kind.UNFINISHED):
            rows[finding.key] = want
    return rows


def _renewed(want: Outcome | None, got: Outcome, counters: bool) -> Outcome:
    if want and _kind(want, got) in (Kind.AS_EXPECTED, Kind.KNOWN_FAILURE) and got.graph_breaks is None:
        return want
    fresh = {name: cell for name, cell in got.cells.items() if counters and name != "note"}
    return replace(got, cells=(want.cells if want else {}) | fresh)


def _kind(want: Outcome | None, got: Outcome | None) -> Kind:
    if not got:
        return Kind.VANISHED
    if got.unfinished:
        return Kind.UNFINISHED
    if got.status == Status.SKIPPED:
        return Kind.UNLISTED if not want else Kind.AS_EXPECTED if _same(want, got) else Kind.SKIPPED
    if not want:
        return Kind.NEW_CASE if got.status in PASSING else Kind.NEW_FAILURE
    if not _same(want, got):
        if got.status == Status.PASS:
            return Kind.FIXED
        return Kind.NEW_FAILURE if want.status in PASSING and got.status not in PASSING else Kind.CHANGED
    # A case that failed may not have got as far as a count.
    counted = got.graph_breaks is not None or got.status == Status.PASS
    if counted and want.graph_breaks not in (None, got.graph_breaks):
        return Kind.BREAKS
    return Kind.AS_EXPECTED if got.status in PASSING else Kind.KNOWN_FAILURE


def _same(want: Outcome, got: Outcome) -> bool:
    if got.status == Status.EAGER_FAIL_TO_RUN and UPSTREAM_EAGER_FAILURE.fullmatch(want.status):
        return True
    return want.status == got.status
