"""compilebench run"""

import os
import shlex
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compilebench.cli import profiles, run_options, upstream_flags
from compilebench.cli.exit_codes import Exit
from compilebench.errors import UserError
from compilebench.records.environment import Environment, result_variables
from compilebench.records.options import Options, Selection, Settings, differences
from compilebench.system.disk import DiskFullError
from compilebench.text import indented

if TYPE_CHECKING:
    from rich.console import Console

    from compilebench.runs.folder import Run


@click.command(
    cls=upstream_flags.Command,
    params=[profiles.option(), *run_options.declared(), *upstream_flags.declared()],
)
def run(**typed: Any) -> Exit:
    """Check and time models under torch.compile.

    The options that choose models can be repeated. So can those from --variant to --seed, and their
    values multiply the cases.
    """
    from compilebench.runs import output_file
    from compilebench.sweep import sweep
    from compilebench.views import gate, terminal

    given = profiles.merged(click.get_current_context(), typed)
    options, directory, earlier = _request(given)
    expected = given["expected"] and gate.read_before_sweep(given["expected"], options)
    if given["output"]:
        output_file.verify(given["output"], options)
    console = terminal.console()
    say_changes = _announcer(console, earlier, options, directory)
    if given["dry_run"]:
        from compilebench.views.plan import print_plan

        planned, environment = sweep.rehearse(options, directory)
        say_changes(environment)
        print_plan(console, planned, environment, options)
        return Exit.OK

    finished, code = _execute(console, options, directory, given, say_changes)
    if not finished:
        return code
    if given["explain"]:
        from compilebench.views.detail import case_lines

        for result in finished.finished.values():
            if result.attempts:
                terminal.say(console, "\n".join(["", *case_lines(result, finished)]))
    terminal.print_summary(console, finished)
    if given["output"]:
        output_file.write(given["output"], finished)
    if len(finished.finished) < len(finished.manifest.cases):
        finish = _resume_command(finished.path, given)
        terminal.say(
            console, f"{'Interrupted' if code is Exit.INTERRUPTED else 'Stopped'}. To finish: {finish}"
        )
        return code or Exit.SOME_FAILED
    if code or expected:
        return code or gate.hold(console, finished, expected)
    return Exit.SOME_FAILED if any(result.status.is_failure for result in finished.results) else Exit.OK


def _resume_command(out: Path, given: dict[str, Any]) -> str:
    words = ["compilebench", "run", "--resume", "--out", str(out)]
    for name in ("executor", "output", "expected", "directory"):  # which the run folder cannot supply
        words += [f"--{name}", str(given[name])] if given[name] else []
    return shlex.join(words)


def _request(given: dict[str, Any]) -> tuple[Options, str, "Run | None"]:
    """The options, the directory in which relative paths in them start, and the run of --rerun-failed."""
    from compilebench.runs import folder, vetting

    options, directory, earlier = run_options.options_from(given), given["directory"] or str(Path.cwd()), None
    limit = options.settings.max_failures
    if given["resume"] and not given["out"]:
        raise UserError("--resume needs --out, to name the run.")
    if given["resume"] and folder.has_run(given["out"]):
        vetting.require_contained(given["out"])
    if given["rerun_failed"]:
        earlier = folder.read(given["rerun_failed"])
        options, directory = _failures_of(earlier, options), _directory_of(earlier, given)
        if not given["directory"]:
            _require_same_variables(earlier)
    elif given["resume"] and options == Options(settings=Settings(max_failures=limit)):
        manifest = (begun := folder.read(given["out"])).manifest
        settings = manifest.options.settings.model_copy(update={"max_failures": limit})
        options, directory = (
            manifest.options.model_copy(update={"settings": settings}),
            _directory_of(begun, given),
        )
    settings = options.settings
    if settings.warm_start and (settings.accuracy or settings.cache == "keep"):
        raise UserError(
            "--warm-start times a cold compile, then a warm one. Drop --accuracy and --cache keep."
        )
    return options, directory, earlier


def _directory_of(run: "Run", given: dict[str, Any]) -> str:
    """For a run whose own options are to be used. Passing --directory allows whatever they name."""
    from compilebench.sweep import permission

    return permission.directories(run, [run.manifest], given["directory"])[run.manifest.directory]


def _require_same_variables(earlier: "Run") -> None:
    """PYTHONPATH is how another torch is chosen, and that is a fair question to ask."""
    then, now = (
        each | {"PYTHONPATH": ""} for each in (earlier.manifest.environment.variables, result_variables())
    )
    if changes := differences(then, now):
        raise UserError(
            f"set these variables as they were for {earlier.path}, or a pass would prove nothing:\n"
            f"{changes}\nTo go on as they are, pass --directory."
        )


def _announcer(
    console: "Console", earlier: "Run | None", options: Options, directory: str
) -> Callable[[Environment], None]:
    """It says what differs from the run of --rerun-failed."""
    from compilebench.sweep.request import Request
    from compilebench.sweep.resuming import since
    from compilebench.views import terminal

    def announce(environment: Environment) -> None:
        if earlier:
            manifest, sources = earlier.manifest, Request.of(options, directory).sources
            if lines := since(manifest.environment, environment, manifest, sources):
                terminal.say(console, f"Since {earlier.path}, these have changed:\n{indented(lines)}")

    return announce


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
        selection=options.selection.model_copy(update={"only": tuple(left), "shard": None}),
        axes=options.axes,
        settings=options.settings.model_copy(update=given.settings.model_dump(exclude_unset=True)),
    )


def _execute(
    console: "Console",
    options: Options,
    directory: str,
    given: dict[str, Any],
    surveyed: Callable[[Environment], None],
) -> tuple["Run | None", Exit]:
    from compilebench.runs import folder
    from compilebench.sweep import permission, sweep
    from compilebench.views.progress import Progress

    out = given["out"] or run_options.RUNS / f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}"
    progress = Progress(console, surveyed)
    permission.remember(options, directory)
    try:
        if cluster := run_options.cluster_from(given):
            from compilebench.sweep.slurm import submit

            finished, own_fault = submit.fan_out(
                options, directory, out, bool(given["resume"]), cluster, console, surveyed
            )
        else:
            finished, own_fault = sweep.sweep(options, directory, out, bool(given["resume"]), progress)
    except KeyboardInterrupt:
        return progress.run, Exit.INTERRUPTED
    except DiskFullError as error:
        if folder.has_run(out):
            raise DiskFullError(f"{error}\nThen, to finish: {_resume_command(out, given)}") from None
        raise
    finally:
        progress.close()
    return finished, Exit.OWN_FAULT if own_fault else Exit.OK
