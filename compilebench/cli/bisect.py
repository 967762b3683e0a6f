"""compilebench bisect"""

import shlex
from pathlib import Path

import click

from compilebench.cli import run_options
from compilebench.cli.compare import percent
from compilebench.cli.exit_codes import Exit
from compilebench.errors import UserError


@click.command()
@click.argument("path", metavar="RUN", type=run_options.PATH)
@click.argument("case")
@click.argument("names", metavar="ENV...", nargs=-1, required=True)
@click.option(
    "--threshold",
    type=percent,
    metavar="PERCENT",
    help="How much slower than in the oldest is bad. Default: 5, if the case was timed in RUN.",
)
@click.option(
    "--directory",
    type=run_options.FOLDER,
    help="Where the run's model and backend code is found and run. It also allows that code.",
)
@click.option(
    "--out", type=run_options.PATH, metavar="DIR", help=f"Default: a new folder in {run_options.RUNS}/."
)
def bisect(
    path: Path,
    case: str,
    names: tuple[str, ...],
    threshold: float | None,
    directory: str | None,
    out: Path | None,
) -> Exit:
    """Find the first of several torches in which a case fails, or is slower.

    Each ENV is a Python interpreter, or a folder that holds torch/, oldest first. One that cannot run the
    case is skipped. CASE is a case id, a model's name, or any part of an id.
    """
    from compilebench.analysis.changes import Thresholds
    from compilebench.drivers.bisection import search
    from compilebench.drivers.trials import Trials
    from compilebench.records.options import Options
    from compilebench.runs import folder
    from compilebench.sweep import recorded_options
    from compilebench.text import indented
    from compilebench.views import terminal

    run, console = folder.read(path), terminal.console()
    result, *others = run.matching(case)
    if others:
        some = indented(each.case.id for each in [result, *others][:10])
        raise UserError(f"{case} matches {len(others) + 1} cases. Name one by its id:\n{some}")
    if len(names) < 2:
        raise UserError("name at least two torches, oldest first.")
    if threshold is not None and run.manifest.options.settings.accuracy:
        raise UserError(f"--threshold needs a run that times its cases, and {path} was made with --accuracy.")
    _, directory = recorded_options.to_repeat(run, [result.case.id], Options(), directory)
    words = [f"--rerun-failed={path}", f"--only-case={result.case.id}", f"--directory={directory}"]
    thresholds = Thresholds(threshold) if threshold is not None else Thresholds() if result.timing else None
    out = out or run_options.new_folder()

    def say(text: str) -> None:
        terminal.say(console, text)

    trials = Trials(names, words, result, thresholds, out, say)
    say(f"Bisecting {result.case.id} over {len(names)} torches, into {out}")
    with folder.claimed(out, resume=False):
        bad, good = search(len(names), trials.attempt)
    if bad is None and good is None:
        raise UserError("none of them can run the case.")
    if bad is None:
        say("\nIt is bad in none of those that can run it.")
    elif good is None:
        say(f"\nIt is bad already in {trials.labels[bad]}, the oldest that can run it. Add an older one.")
    else:
        say(f"\nFirst bad: {trials.labels[bad]}\nLast good: {trials.labels[good]}")
        if between := trials.labels[good + 1 : bad]:
            say(f"The fault may have come in one between them that was skipped: {', '.join(between)}")
        runs = shlex.join(str(trials.folder(place)) for place in (good, bad))
        say(f"To see what changed: compilebench compare {runs} --code")
        return Exit.OK
    return Exit.SOME_FAILED
