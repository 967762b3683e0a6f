"""compilebench merge"""

from pathlib import Path

import click

from compilebench.cli.exit_codes import Exit
from compilebench.runs import collector


@click.command()
@click.argument("paths", metavar="RUN...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="RUN", help="A new folder.")
@collector.paused()
def merge(paths: tuple[Path, ...], out: Path) -> Exit:
    """Join the shards of a sweep, or sweeps of different cases, into one run."""
    from compilebench.runs import folder, merging, vetting
    from compilebench.runs.spreadsheets import export
    from compilebench.views import terminal

    runs = [folder.read(path) for path in paths]
    for path in paths:
        vetting.require_contained(path)
    with folder.claimed(out, resume=False):
        merged = merging.merge(runs, out)
        export(merged)
    console = terminal.console()
    terminal.print_summary(console, merged)
    unfinished = [run for run in runs if len(run.finished) < len(run.manifest.cases)]
    for run in unfinished:
        terminal.say(console, f"{run.path} is not finished. Resume it, and merge again.")
    return Exit.SOME_FAILED if unfinished else Exit.OK
