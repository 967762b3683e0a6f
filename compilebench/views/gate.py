"""Holds results against an expected file, and prints what it finds."""

from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.text import Text

from compilebench.analysis import expected as expected_file
from compilebench.analysis import outcomes
from compilebench.analysis.coverage import Coverage
from compilebench.analysis.expected import Expected
from compilebench.analysis.findings import Finding, Kind, accepted, find
from compilebench.analysis.outcomes import BY_CASE, BY_NAME, Outcome
from compilebench.cli.exit_codes import Exit
from compilebench.errors import UserError
from compilebench.records.options import Options
from compilebench.runs import folder
from compilebench.runs.folder import Run
from compilebench.runs.tables import Table, read_table
from compilebench.text import one_line
from compilebench.views.terminal import say

WIDEST_KIND = max(map(len, Kind))


def read_results(path: Path) -> Run | Table:
    if path.is_dir():
        return folder.read(path)
    table = read_table(path, BY_CASE, BY_NAME)
    table.require_whole_rows()
    return table


def read_before_sweep(path: Path, options: Options) -> Expected:
    """Refuses now what would otherwise be refused hours later."""
    expected = expected_file.read(path)
    if expected.by_name and any(len(values) > 1 for values in options.axes.values()):
        raise UserError(f"{path} is in upstream's format, which has room for one configuration, not several.")
    return expected


def hold(out: Console, results: Run | Table, expected: Expected) -> Exit:
    findings = _findings(results, expected)
    _print(out, findings)
    if not any(finding.ran for finding in findings):
        say(out, Text("No case has a result, so nothing was checked.", "bold red"))
        return Exit.SOME_FAILED
    if any(finding.kind.is_change for finding in findings):
        say(out, Text("Differs", "bold red"), f" from {expected.path}.")
        if any(finding.kind.is_change and finding.ran for finding in findings):
            say(out, "To expect these results from now on, run compilebench check with --update.")
        return Exit.SOME_FAILED
    say(out, Text("Matches", "green"), f" {expected.path}.")
    return Exit.OK


def update(out: Console, results: Run | Table, path: Path, prune: bool) -> None:
    if path.exists() and path.stat().st_size:
        expected = expected_file.read(path)
    else:
        expected = expected_file.blank(path, isinstance(results, Table) and results.layout == BY_NAME)
    findings = _findings(results, expected)
    if not any(finding.ran for finding in findings):
        raise UserError(f"no case has a result, so {path} is left as it was.")
    rows = accepted(findings, prune, counters=expected.by_name)
    expected_file.write(expected, rows)
    _print(out, findings)
    for finding in findings:
        if finding.expected and finding.key not in rows:
            say(out, f"{'pruned':<{WIDEST_KIND}} {finding.key}: {_describe(finding.expected)}")
    say(out, f"Wrote {len(rows)} rows to {path}.")
    if not prune and any(finding.kind is Kind.VANISHED for finding in findings):
        say(out, "Vanished cases keep their rows, and will fail a check. Delete those rows, or use --prune.")


def _findings(results: Run | Table, expected: Expected) -> list[Finding]:
    if isinstance(results, Run):
        actual, manifest = outcomes.of_run(results, expected.by_name), results.manifest
    elif results.layout == expected.table.layout:
        actual, manifest = outcomes.of_table(results), None
    else:
        raise UserError(
            f"{expected.path} is keyed by {expected.table.layout[0]}, the results by {results.layout[0]}. "
            "Give the run folder, or two files of one kind."
        )
    return find(expected.rows, actual, Coverage(manifest, expected.by_name))


def _print(out: Console, findings: list[Finding]) -> None:
    tally = []
    for kind in Kind:
        group = [finding for finding in findings if finding.kind is kind]
        for finding in group if kind not in (Kind.AS_EXPECTED, Kind.LEFT_OUT) else ():
            style = "green" if kind is Kind.FIXED else "bold red" if kind.is_change else "dim"
            say(out, Text(kind.ljust(WIDEST_KIND), style), f" {finding.key}: {_explain(finding)}")
        reasons = Counter(finding.left_out for finding in group)
        tally += [f"{kind}{why and f' ({why})'}: {count}" for why, count in reasons.items()]
    if tally:
        say(out, "; ".join(tally))


def _explain(finding: Finding) -> str:
    want, got = finding.expected, finding.actual
    if want and finding.kind is Kind.KNOWN_FAILURE:
        return _describe(want)
    now = f"{_describe(got)}{got.reason and f' ({one_line(got.reason)})'}" if got else "no result"
    return f"{now}; expected {_describe(want)}" if want else now


def _describe(outcome: Outcome) -> str:
    breaks, note = outcome.graph_breaks, one_line(outcome.cells.get("note", ""))
    count = "" if breaks is None else f" with {breaks} graph break{'' if breaks == 1 else 's'}"
    return f"{outcome.status}{count}{note and f' [{note}]'}"
