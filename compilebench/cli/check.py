"""compilebench check"""

from pathlib import Path

import click

from compilebench.cli.exit_codes import Exit
from compilebench.errors import UserError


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
def check(source: Path, path: Path, update: bool, prune: bool) -> Exit:
    """Hold a run, or an accuracy CSV, against an expected file.

    A new failure, a fix, a new case or a case that vanished exits 1. Known failures do not.
    """
    from compilebench.analysis import expected
    from compilebench.views import gate, terminal

    if prune and not update:
        raise UserError("--prune needs --update.")
    results = gate.read_results(source)
    if update:
        gate.update(terminal.console(), results, path, prune)
        return Exit.OK
    if not path.exists():
        raise UserError(f"there is no {path}. --update creates it.")
    return gate.hold(terminal.console(), results, expected.read(path))
