"""compilebench compare"""

from pathlib import Path
from typing import Any

import click

from compilebench.cli.exit_codes import Exit
from compilebench.errors import UserError
from compilebench.runs import collector


def _percent(text: str) -> float:
    value = float(text.strip().removesuffix("%"))
    if not 0 <= value < float("inf"):
        raise ValueError(f"{text!r} is not a percentage of zero or more.")
    return value / 100


@click.command()
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path))
@click.option(
    "--threshold",
    type=_percent,
    metavar="PERCENT",
    help="The least change of a latency or a speedup that matters. Default: 5.",
)
@click.option(
    "--drift",
    type=_percent,
    metavar="PERCENT",
    help="How much slower the machine itself may be in one run than in the other. Default: 100.",
)
@collector.paused()
def compare(old: Path, new: Path, **given: Any) -> Exit:
    """Say what changed between two runs, or two performance CSVs.

    A regression, a new failure or a case that was lost exits 1.
    """
    from compilebench.analysis import comparison
    from compilebench.analysis.changes import Thresholds
    from compilebench.runs import run_table
    from compilebench.views import terminal
    from compilebench.views.comparison_text import print_comparison

    thresholds = Thresholds(**{name: value for name, value in given.items() if value is not None})
    found = comparison.compare(run_table.read(old), run_table.read(new), thresholds)
    print_comparison(terminal.console(), found)
    if found.fails:
        return Exit.SOME_FAILED
    if not found.overlaps:
        raise UserError(f"no case has a result in both {old} and {new}, so nothing was compared.")
    return Exit.OK
