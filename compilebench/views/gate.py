"""What `check` prints of the findings."""

from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.text import Text

from compilebench.analysis.findings import Finding, Match, find
from compilebench.runs.expected import Expected, keyed_like
from compilebench.runs.folder import Run
from compilebench.runs.rows import Row
from compilebench.runs.tables import Table
from compilebench.text import one_line
from compilebench.views.terminal import say

WIDEST_MATCH = max(map(len, Match))


def print_check(out: Console, results: Run | Table, expected: Expected) -> bool:
    """Returns whether the results match the file."""
    findings = find(expected, keyed_like(expected, results))
    _print(out, findings)
    if not any(finding.ran for finding in findings):
        say(out, Text("No case has a result, so nothing was checked.", "bold red"))
        return False
    if changes := [finding for finding in findings if finding.match.is_change]:
        say(out, Text("Differs", "bold red"), f" from {expected.path}.")
        if any(finding.ran for finding in changes):
            say(out, "To expect these results from now on, run compilebench check with --update.")
        return False
    say(out, Text("Matches", "green"), f" {expected.path}.")
    return True


def print_update(out: Console, findings: list[Finding], written: dict[str, Row], path: Path) -> None:
    _print(out, findings)
    for finding in findings:
        if finding.expected and finding.key not in written:
            say(out, f"{'pruned':<{WIDEST_MATCH}} {finding.key}: {_describe(finding.expected)}")
    say(out, f"Wrote {len(written)} rows to {path}.")
    if any(finding.match is Match.VANISHED and finding.key in written for finding in findings):
        say(out, "Vanished cases keep their rows, and will fail a check. Delete those rows, or use --prune.")


def _print(out: Console, findings: list[Finding]) -> None:
    tally = []
    for match in Match:
        group = [finding for finding in findings if finding.match is match]
        for finding in group if match not in (Match.AS_EXPECTED, Match.LEFT_OUT) else ():
            style = "green" if match is Match.FIXED else "bold red" if match.is_change else "dim"
            say(out, Text(match.ljust(WIDEST_MATCH), style), f" {finding.key}: {_explain(finding)}")
        reasons = Counter(finding.left_out for finding in group)
        tally += [f"{match}{why and f' ({why})'}: {count}" for why, count in reasons.items()]
    if tally:
        say(out, "; ".join(tally))


def _explain(finding: Finding) -> str:
    want, got = finding.expected, finding.actual
    if want and finding.match is Match.KNOWN_FAILURE:
        return _describe(want)
    if want and got and finding.match is Match.OFFLOADS_LESS:
        measured = "not measured" if got.offloaded is None else f"{got.offloaded:g}"
        return f"offloaded is {measured}; expected at least {want.offloaded:g}"
    now = f"{_describe(got)}{got.reason and f' ({one_line(got.reason)})'}" if got else "no result"
    return f"{now}; expected {_describe(want)}" if want else now


def _describe(row: Row) -> str:
    breaks, note = row.graph_breaks, one_line(row.cells.get("note", ""))
    count = "" if breaks is None else f" with {breaks} graph break{'' if breaks == 1 else 's'}"
    return f"{row.status}{count}{note and f' [{note}]'}"
