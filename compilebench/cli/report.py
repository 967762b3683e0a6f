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
@click.option(
    "--expected",
    type=click.Path(path_type=Path),
    metavar="CSV",
    help="An expected file, as for check. HTML and Markdown then set new failures apart from known ones.",
)
@click.option("--title", default="", metavar="TEXT", help="The report's name. Default: compilebench.")
@collector.paused()
def report(paths: tuple[Path, ...], out: Path, expected: Path | None, title: str) -> None:
    """Write a report on a run.

    Given several runs, it describes the one that started last. HTML and Markdown add what changed.
    """
    from compilebench.views.report import write_report

    history = write_report(paths, out, expected, title)
    for warning in history.warnings:
        click.echo(printable(f"Warning: {warning}"), err=True)
    among = f", the newest of {len(history.nights)} runs" if len(history.nights) > 1 else ""
    click.echo(printable(f"Wrote {out}, on {history.newest.path}{among}"))
