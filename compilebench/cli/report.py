"""compilebench report"""

import gc
from pathlib import Path

import click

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
def report(paths: tuple[Path, ...], out: Path) -> None:
    """Write a report on a run.

    Given several runs, it describes the one that started last. HTML and Markdown add what changed.
    """
    from compilebench.views.report import write_report

    # A year of rows holds no cycles, and searching it for them would take a tenth of the time.
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
    history = write_report(paths, out)
    for warning in history.warnings:
        click.echo(printable(f"Warning: {warning}"), err=True)
    among = f", the newest of {len(history.nights)} runs" if len(history.nights) > 1 else ""
    click.echo(printable(f"Wrote {out}, on {history.newest.path}{among}"))
