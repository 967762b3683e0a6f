"""compilebench check"""

from pathlib import Path

import click

from compilebench.cli.exit_codes import Exit
from compilebench.errors import UserError
from compilebench.runs import collector


@click.command()
@click.argument("source", metavar="RUN|CSV", type=click.Path(path_type=Path))
@click.option(
    "--expected",
    "path",
    required=True,
    type=click.Path(path_type=Path),
    metavar="CSV",
    help="The status and graph breaks of each case, in our format or upstream's.",
)
@click.option("--update", is_flag=True, help="Make the file expect these results. Creates it if need be.")
@click.option("--prune", is_flag=True, help="With --update: drop every row that these results do not cover.")
@collector.paused()
def check(source: Path, path: Path, update: bool, prune: bool) -> Exit:
    """Check a run, or an accuracy CSV, against an expected file.

    A new failure, a fix, a new case or a case that vanished exits 1. Known failures do not.
    """
    from compilebench.analysis.findings import accepted, find
    from compilebench.runs import expected
    from compilebench.views import gate, terminal

    if prune and not update:
        raise UserError("--prune needs --update.")
    results = expected.read_results(source)
    if not update:
        if not path.exists():
            raise UserError(f"there is no {path}. --update creates it.")
        matches = gate.print_check(terminal.console(), results, expected.read(path))
        return Exit.OK if matches else Exit.SOME_FAILED
    file = expected.read_or_start(path, results)
    findings = find(file, expected.keyed_like(file, results))
    if not any(finding.ran for finding in findings):
        raise UserError(f"no case has a result, so {path} is left as it was.")
    rows = accepted(findings, prune, counters=file.by_name)
    expected.write(file, rows)
    gate.print_update(terminal.console(), findings, rows, path)
    return Exit.OK
