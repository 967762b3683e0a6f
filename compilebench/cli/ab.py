"""compilebench ab"""

from pathlib import Path
from typing import Any

import click

from compilebench.cli import compare, profiles, run_options
from compilebench.cli.exit_codes import Exit
from compilebench.cli.run import run
from compilebench.errors import UserError

# Of `run`'s options, those that make no sense for two runs at once.
REFUSED = ("resume", "rerun_failed", "since", "dry_run", "output", "expected", "max_failures")


@click.command(params=compare.options(), context_settings={"ignore_unknown_options": True})
@click.argument("old")
@click.argument("new")
@click.argument("words", metavar="[RUN'S OPTIONS]", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--out", type=run_options.PATH, metavar="DIR", help=f"Default: a new folder in {run_options.RUNS}/."
)
@click.pass_context
def ab(
    context: click.Context, /, old: str, new: str, words: tuple[str, ...], out: Path | None, **given: Any
) -> Exit:
    """Run one plan under two torches, and compare them.

    OLD and NEW are each a Python interpreter, or a folder that holds torch/. Nothing is installed into
    either. The two sides of a case run back to back, into DIR/old and DIR/new. It exits as `compare` does.
    """
    from compilebench.drivers.ab import have_same_libraries, run_both
    from compilebench.drivers.installation import Installation, located
    from compilebench.runs import folder
    from compilebench.views import terminal

    if old.startswith("-") or new.startswith("-"):
        raise UserError("name the two torches first: compilebench ab OLD NEW --suite timm --fast")
    with run.make_context("ab OLD NEW", list(words), context.parent) as parsed:
        asked = profiles.merged(parsed, parsed.params)
    for name in REFUSED:
        if asked[name]:
            raise UserError(f"--{name.replace('_', '-')} does not work with ab. Leave it out.")
    if run_options.cluster_from(asked):
        raise UserError("ab runs both sides on this machine. Leave out --executor slurm.")
    sides = {"old": Installation.at(located(old)), "new": Installation.at(located(new))}
    out, console = out or run_options.new_folder(), terminal.console()
    with folder.claimed(out, resume=False):
        run_both(sides, words, out, not asked["accuracy"], lambda line: terminal.say(console, line))
    console.print()
    given["same_libraries"] = have_same_libraries(out / "old", out / "new")
    code: Exit = context.invoke(compare.compare, old=out / "old", new=out / "new", **given)
    return code
