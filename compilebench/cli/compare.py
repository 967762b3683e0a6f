"""compilebench compare"""

from pathlib import Path
from typing import Any

import click

from compilebench.cli.exit_codes import Exit
from compilebench.errors import UserError
from compilebench.runs import collector


def percent(text: str) -> float:
    value = float(text.strip().removesuffix("%"))
    if not 0 <= value < float("inf"):
        raise ValueError(f"{text!r} is not a percentage of zero or more.")
    return value / 100


def options() -> list[click.Parameter]:
    least = "The least change of a latency or a speedup that matters. Default: 5."
    drift = "How much slower the machine itself may be in one run than in the other. Default: 100."
    return [
        click.Option(["--code"], is_flag=True, help="Print each distinct change in the generated code."),
        click.Option(["--threshold"], type=percent, metavar="PERCENT", help=least),
        click.Option(["--drift"], type=percent, metavar="PERCENT", help=drift),
    ]


@click.command(params=options())
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path))
@collector.paused()
def compare(old: Path, new: Path, code: bool, **given: Any) -> Exit:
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
    print_comparison(terminal.console(), found, code)
    if found.fails:
        return Exit.SOME_FAILED
    if not found.overlaps:
        raise UserError(f"no case has a result in both {old} and {new}, so nothing was compared.")
    return Exit.OK
