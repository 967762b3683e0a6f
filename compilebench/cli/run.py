"""compilebench run"""

import os
import shlex
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compilebench.cli import profiles, run_options, upstream_flags
from compilebench.cli.exit_codes import Exit
from compilebench.environment import result_variables
from compilebench.errors import UserError
from compilebench.options import Options, Selection, Settings, differences

if TYPE_CHECKING:
    from rich.console import Console

    from compilebench.runs.folder import Run


@click.command(params=[profiles.option(), *run_options.declared(), *upstream_flags.declared()])
def run(**typed: Any) -> Exit:
    """Check and time models under torch.compile.

    The options that choose models can be repeated. So can those from --variant to --seed, and their
    values multiply the cases.
    """
    from compilebench.nightly import gate
    from compilebench.sweep import sweep
    from compilebench.views import output_file, terminal

    given = profiles.merged(click.get_current_context(), typed)
    options, directory = _request(given)
    expected = given["expected"] and gate.read_before_sweep(given["expected"], options)
    if given["output"]:
        output_file.verify(given["output"], options)
    console = terminal.console()
    if given["dry_run"]:
        from compilebench.views.plan import print_plan

        print_plan(console, *sweep.rehearse(options, directory), options)
        return Exit.OK

    finished, code = _execute(console, options, directory, given)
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
        words = ["compilebench", "run", "--resume", "--out", str(finished.path)]
        for name in ("executor", "output", "expected"):  # which the run folder does not record
            words += [f"--{name}", str(given[name])] if given[name] else []
        finish = shlex.join(words)
        terminal.say(
            console, f"{'Interrupted' if code is Exit.INTERRUPTED else 'Stopped'}. To finish: {finish}"
        )
        return code or Exit.SOME_FAILED
    if code or expected:
        return code or gate.hold(console, finished, expected)
    return Exit.SOME_FAILED if any(result.status.is_failure for result in finished.results) else Exit.OK


def _request(given: dict[str, Any]) -> tuple[Options, str]:
    """The options, and the directory in which relative paths in them start."""
    from compilebench.runs import folder

    options, directory = run_options.options_from(given), str(Path.cwd())
    limit = options.settings.max_failures
    if given["resume"] and not given["out"]:
        raise UserError("--resume needs --out, to name the run.")
    if given["rerun_failed"]:
        earlier = folder.read(given["rerun_failed"])
        options, directory = _failures_of(earlier, options), earlier.manifest.directory
    elif given["resume"] and options == Options(settings=Settings(max_failures=limit)):
        manifest = folder.read(given["out"]).manifest
        settings = manifest.options.settings.model_copy(update={"max_failures": limit})
        options, directory = manifest.options.model_copy(update={"settings": settings}), manifest.directory
    settings = options.settings
    if settings.warm_start and (settings.accuracy or settings.cache == "keep"):
        raise UserError(
            "--warm-start times a cold compile, then a warm one. Drop --accuracy and --cache keep."
        )
    return options, given["directory"] or directory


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
    if changes := differences(earlier.manifest.environment.variables, result_variables()):
        raise UserError(
            f"set these variables as they were for {earlier.path}, or a pass would prove nothing:\n{changes}"
        )
    options = earlier.manifest.options
    return Options(
        selection=options.selection.model_copy(update={"only": tuple(left), "shard": None}),
        axes=options.axes,
        settings=options.settings.model_copy(update=given.settings.model_dump(exclude_unset=True)),
    )


def _execute(
    console: "Console", options: Options, directory: str, given: dict[str, Any]
) -> tuple["Run | None", Exit]:
    from compilebench.sweep import sweep
    from compilebench.views.progress import Progress

    out = given["out"] or run_options.RUNS / f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}"
    progress = Progress(console)
    try:
        if cluster := run_options.cluster_from(given):
            from compilebench.sweep import slurm

            finished, own_fault = slurm.fan_out(
                options, directory, out, bool(given["resume"]), cluster, console
            )
        else:
            finished, own_fault = sweep.sweep(options, directory, out, bool(given["resume"]), progress)
    except KeyboardInterrupt:
        return progress.run, Exit.INTERRUPTED
    finally:
        progress.close()
    return finished, Exit.OWN_FAULT if own_fault else Exit.OK
