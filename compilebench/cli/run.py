"""compilebench run"""

import os
import re
import shlex
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compilebench.case import Axis, axes
from compilebench.cli.exit_codes import Exit
from compilebench.errors import UserError
from compilebench.options import DEFAULT_TIMEOUT_S, Options, Selection, Settings

if TYPE_CHECKING:
    from compilebench.runs.folder import Run

RUNS = Path("compilebench-runs")
SMALLEST_MEMORY_LIMIT = 2**20


def parse_size(text: str) -> int:
    """Bytes, from the likes of 4G, 1.5 GiB and 512mb. Units are powers of 1024."""
    match = re.fullmatch(r"\s*(\d{1,15}(?:\.\d+)?)\s*(?:([kmgt])i?)?b?\s*", text, re.IGNORECASE)
    size = int(float(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower())) if match else 0
    if size < SMALLEST_MEMORY_LIMIT:
        raise ValueError(f"{text!r} is not a usable size. Write it like 4G or 512M.")
    return size


def _seconds(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError(f"{text!r} is not a positive number of seconds.")
    return float(text)


def _axis_option(name: str, axis: Axis) -> click.Option:
    if axis.switch is not None:
        return click.Option([axis.flag, name], is_flag=True, help=axis.help)
    kind: click.ParamType[Any] = click.STRING
    if axis.choices:
        kind = click.Choice(axis.choices, case_sensitive=False)
    elif axis.bounds:
        kind = click.IntRange(*axis.bounds)
    # Always collected as a list, so that a second value is refused rather than replacing the first.
    return click.Option([axis.flag, name], type=kind, multiple=True, metavar=axis.metavar, help=axis.help)


def _options(given: dict[str, Any]) -> Options:
    values = {}
    for name, axis in axes():
        if given[name]:
            values[name] = [axis.switch] if axis.switch is not None else list(dict.fromkeys(given[name]))
            if len(values[name]) > 1 and not axis.multiple:
                raise UserError(f"{axis.flag} takes one value.")
    return Options(
        selection=Selection(**{name: given[name] for name in Selection.model_fields if name in given}),
        axes=values,
        settings=Settings(**{name: given[name] for name in Settings.model_fields if given[name] is not None}),
    )


def _failures_of(earlier: "Run", given: Options) -> Options:
    """The earlier run's options for the cases that failed or did not finish, with any new settings."""
    if given.axes or given.selection != Selection():
        raise UserError(
            "--rerun-failed takes the models and their configuration from the run. Leave them out."
        )
    left = [
        case.id
        for case in earlier.manifest.cases
        if case.id not in earlier.finished or earlier.finished[case.id].status.is_failure
    ]
    if not left:
        raise UserError(f"no case failed in {earlier.path}, so there is nothing to run again.")
    options = earlier.manifest.options
    return Options(
        selection=options.selection.model_copy(update={"only": tuple(left)}),
        axes=options.axes,
        settings=options.settings.model_copy(update=given.settings.model_dump(exclude_unset=True)),
    )


@click.command()
@click.option(
    "--suite",
    "suites",
    multiple=True,
    metavar="SUITE",
    help="A suite's name, all, or a TOML file. Repeatable.",
)
@click.option(
    "--torchbench-dir",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="Take the torchbench suite's models from this checkout.",
)
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="MODEL",
    help="Run only this: a name that the suite's library knows, or file.py:build. Repeatable.",
)
@click.option(
    "-k", "include", multiple=True, metavar="REGEX", help="Keep models whose name matches. Repeatable."
)
@click.option(
    "-x", "exclude", multiple=True, metavar="REGEX", help="Drop models whose name matches. Repeatable."
)
@click.option("--fast", is_flag=True, help="Small batches, and skip slow models. No check is weakened.")
@click.option("--accuracy", is_flag=True, default=None, help="Verdicts only: report no times.")
@click.option(
    "--jobs", type=click.IntRange(1), metavar="N", help="Cases at once. Default and most: one a core."
)
@click.option(
    "--timeout", type=_seconds, metavar="SECONDS", help=f"For each case. Default: {DEFAULT_TIMEOUT_S:g}."
)
@click.option(
    "--memory-limit", type=parse_size, metavar="SIZE", help="For each case, like 4G. Default: what is free."
)
@click.option(
    "--retries", type=click.IntRange(0), metavar="N", help="Try a failing case again, to tell if it is flaky."
)
@click.option(
    "--max-failures", type=click.IntRange(1), metavar="N", help="Stop after this many. --resume goes on."
)
@click.option(
    "--rerun-failed",
    type=click.Path(path_type=Path),
    metavar="RUN",
    help="Run again, as they were run, the cases that did not pass in RUN.",
)
@click.option(
    "--stock-build",
    is_flag=True,
    default=None,
    help="Under --accuracy too, build each C++ kernel as torch does.",
)
@click.option(
    "--cache", type=click.Choice(["cold", "keep"]), help="Keep compile caches between runs. Default: cold."
)
@click.option(
    "--directory",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="Where your model and backend code is found and run. Default: here.",
)
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="RUN", help=f"Default: a new folder in {RUNS}/."
)
@click.option(
    "--resume", is_flag=True, help="Finish the run in --out. With no other option, uses the run's own."
)
def run(
    directory: str | None, out: Path | None, resume: bool, rerun_failed: Path | None, **given: Any
) -> Exit:
    """Check and time models under torch.compile."""
    from compilebench.runs import folder
    from compilebench.sweep.sweep import sweep
    from compilebench.views import terminal
    from compilebench.views.progress import Progress

    options = _options(given)
    if resume and not out:
        raise UserError("--resume needs --out, to name the run.")
    out = out or RUNS / f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}"
    if resume and options == Options():
        manifest = folder.read(out).manifest
        options, directory = manifest.options, directory or manifest.directory
    if rerun_failed:
        earlier = folder.read(rerun_failed)
        options, directory = _failures_of(earlier, options), directory or earlier.manifest.directory

    console = terminal.console()
    progress = Progress(console)
    try:
        finished, own_fault = sweep(options, directory or str(Path.cwd()), out, resume, progress)
    except KeyboardInterrupt:
        progress.close()
        if progress.run:
            terminal.print_summary(console, progress.run)
            terminal.say(
                console, f"Interrupted. To finish: compilebench run --resume --out {shlex.quote(str(out))}"
            )
        return Exit.INTERRUPTED
    finally:
        progress.close()
    terminal.print_summary(console, finished)
    if own_fault:
        return Exit.OWN_FAULT
    return Exit.SOME_FAILED if any(result.status.is_failure for result in finished.results) else Exit.OK


# After the six options that choose models.
run.params[6:6] = [_axis_option(name, axis) for name, axis in axes()]
