"""compilebench report"""

from pathlib import Path

import click

from compilebench.runs import collector
from compilebench.text import printable


@click.command()
@click.argument("paths", metavar="RUN...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--out",
    required=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Its extension picks the format: .html, .md, .xml (JUnit) or .json (PyTorch's benchmark database).",
)
@collector.paused()
def report(paths: tuple[Path, ...], out: Path) -> None:
    """Write a report on a run.

    Given several runs, it describes the one that started last. HTML and Markdown add what changed.
    """
    from compilebench.views.report import write_report

    history = write_report(paths, out)
    for warning in history.warnings:
        click.echo(printable(f"Warning: {warning}"), err=True)
    among = f", the newest of {len(history.nights)} runs" if len(history.nights) > 1 else ""
    click.echo(printable(f"Wrote {out}, on {history.newest.path}{among}"))
