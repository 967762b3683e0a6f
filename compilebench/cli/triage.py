"""compilebench triage"""

from contextlib import closing
from pathlib import Path

import click

from compilebench.cli.exit_codes import Exit
from compilebench.cli.run_options import FOLDER
from compilebench.errors import UserError

DEFAULT_BUDGET_S = 900


@click.command()
@click.argument("path", metavar="RUN", type=click.Path(path_type=Path))
@click.argument("case", required=False)
@click.option(
    "--budget",
    type=click.IntRange(1, 10**7),
    default=DEFAULT_BUDGET_S,
    metavar="SECONDS",
    help=f"For each failure. Default: {DEFAULT_BUDGET_S}.",
)
@click.option(
    "--directory",
    type=FOLDER,
    help="Where the run's model and backend code is found and run. It also allows that code.",
)
def triage(path: Path, case: str | None, budget: int, directory: str | None) -> Exit:
    """Narrow a run's failures down, and write a script and a bug report for each.

    CASE is a case id, a model's name, or any part of an id. Nothing is posted anywhere.
    """
    from compilebench.records.failures import TRIAGED
    from compilebench.runs import folder
    from compilebench.triage import investigation
    from compilebench.triage.progress import TriageProgress
    from compilebench.views import terminal

    run = folder.read(path)
    results = run.results if case is None else run.matching(case)
    failed = [result for result in results if result.status in TRIAGED]
    console = terminal.console()
    if case is not None and not failed:
        raise UserError(f"there is nothing to triage in {results[0].case.id}, which is {results[0]}.")
    for result in results:
        if result.status.is_failure and result.status not in TRIAGED:
            terminal.say(console, f"Not looked into: {result.case.id}: {result}")
    if not failed:
        terminal.say(console, f"Nothing to triage in {path}.")
        return Exit.OK
    with closing(TriageProgress(console)) as progress:
        diagnoses = list(investigation.triage(run, failed, budget, directory, progress))
    progress.summarise(diagnoses)
    return Exit.OK if all(found.script_output is not None for found in diagnoses) else Exit.SOME_FAILED
