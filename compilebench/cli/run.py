"""compilebench run"""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compilebench.cli import profiles, run_options, sections, upstream_flags
from compilebench.cli.exit_codes import Exit
from compilebench.errors import UserError
from compilebench.records.environment import Environment
from compilebench.records.options import Options, Settings
from compilebench.system.disk import DiskFullError

if TYPE_CHECKING:
    from compilebench.runs.folder import Run


@click.command(
    cls=sections.Command,
    sections=run_options.sections(),
    params=[profiles.option(), *run_options.hidden(), *upstream_flags.declared()],
)
def run(**typed: Any) -> Exit:
    """Check and time models under torch.compile.

    \b
    compilebench run --suite timm --fast
    compilebench run --suite opinfo --backend my.py:backend
    compilebench run --script 'train.py --lr 3e-4'

    The options that choose models can be repeated.
    """
    from compilebench.cli.dry_run import print_plan
    from compilebench.runs import expected, folder, output_file
    from compilebench.sweep import manifests, permission
    from compilebench.sweep.coverage import since
    from compilebench.sweep.progress import SweepProgress
    from compilebench.sweep.request import Request
    from compilebench.sweep.slurm.submit import sweep_on_slurm
    from compilebench.sweep.sweep import sweep
    from compilebench.sweep.turns import Turns
    from compilebench.views import gate, terminal
    from compilebench.views.detail import case_lines

    given = profiles.merged(click.get_current_context(), typed)
    options, directory, earlier = _options(given)
    expected_file = given["expected"] and expected.read_before_sweep(given["expected"], options)
    if given["output"]:
        output_file.verify(given["output"], options)
    request, console = Request.of(options, directory), terminal.console()

    baseline = earlier if given["since"] else None
    turns = Turns(given["turns"]) if given["turns"] else None

    def say_changes(now: Environment) -> None:
        if earlier and not baseline and (lines := manifests.changes_since(earlier.manifest, now, request)):
            terminal.say(console, f"Since {earlier.path}, these have changed:\n{lines}")

    progress = SweepProgress(console, say_changes)
    if given["dry_run"]:
        print_plan(request, progress, baseline)
        return Exit.OK

    out = given["out"] or run_options.new_folder()
    resume, tracker, budget = bool(given["resume"]), None, None
    permission.remember(options, directory)
    try:
        if cluster := run_options.cluster_from(given):
            finished, own_fault = sweep_on_slurm(request, out, resume, progress, cluster)
        else:
            finished, own_fault, tracker, budget = sweep(request, out, resume, progress, baseline, turns)
        code = Exit.OWN_FAULT if own_fault else Exit.OK
    except KeyboardInterrupt:
        if not progress.run:
            return Exit.INTERRUPTED
        finished, code = progress.run, Exit.INTERRUPTED
    except DiskFullError as error:
        if folder.has_run(out):
            raise DiskFullError(f"{error}\nThen, to finish: {_resume_command(out, given)}") from None
        raise
    finally:
        progress.close()

    if given["explain"]:
        for result in finished.finished.values():
            if result.attempts:
                terminal.say(console, "\n".join(["", *case_lines(result, finished)]))
    if not given["no_summary"]:
        terminal.print_summary(console, finished)
    for text in since.closing(tracker) if tracker and baseline else ():
        terminal.say(console, text)
    for text in budget.summary() if budget else ():
        terminal.say(console, text)
    if given["output"]:
        output_file.write(given["output"], finished)
    if len(finished.finished) < len(finished.manifest.cases):
        how = "Interrupted" if code is Exit.INTERRUPTED else "Stopped"
        terminal.say(console, f"{how}. To finish: {_resume_command(out, given)}")
        return code or Exit.SOME_FAILED
    if code:
        return code
    if budget and not any(result.attempts for result in finished.results):
        raise UserError("no case ended within the budget, so nothing was checked. Raise --budget.")
    if tracker and baseline:
        has_failed = any(result.status.is_failure for result in finished.results)
        if not has_failed and (why := since.why_untested(tracker)):
            raise UserError(why)
        finished = since.with_earlier_failures(finished, tracker)
    if expected_file:
        return Exit.OK if gate.print_check(console, finished, expected_file) else Exit.SOME_FAILED
    return Exit.SOME_FAILED if any(result.status.is_failure for result in finished.results) else Exit.OK


def _resume_command(out: Path, given: dict[str, Any]) -> str:
    words = ["compilebench", "run", "--resume", "--out", str(out)]
    for name in ("executor", "output", "expected", "directory"):  # which the run folder cannot supply
        words += [f"--{name}", str(given[name])] if given[name] else []
    return shlex.join(words)


def _options(given: dict[str, Any]) -> tuple[Options, str, "Run | None"]:
    """The options, the directory in which relative paths in them start, and the run that gave them."""
    from compilebench.runs import folder, vetting
    from compilebench.sweep import recorded_options

    options, directory, earlier = run_options.options_from(given), given["directory"] or str(Path.cwd()), None
    limit = options.settings.max_failures
    if given["resume"] and not given["out"]:
        raise UserError("--resume needs --out, to name the run.")
    if given["resume"] and folder.has_run(given["out"]):
        vetting.require_contained(given["out"])
    if given["since"] and (given["resume"] or given["rerun_failed"]):
        raise UserError("--since chooses its own cases. Drop --resume and --rerun-failed.")
    if options.settings.coverage and not given["cache"]:
        options = options.with_settings(cache="keep")
    if given["since"]:
        earlier = folder.read(given["since"])
        options, directory = recorded_options.since(earlier, options, given["directory"])
    elif given["only_case"]:
        earlier = folder.read(given["rerun_failed"])
        options, directory = recorded_options.to_repeat(
            earlier, list(given["only_case"]), options, given["directory"]
        )
        options = options.with_settings(coverage=False)
    elif given["rerun_failed"]:
        earlier = folder.read(given["rerun_failed"])
        options, directory = recorded_options.to_rerun(earlier, options, given["directory"])
    elif given["resume"] and options == Options(settings=Settings(max_failures=limit)):
        options, directory = recorded_options.to_resume(folder.read(given["out"]), limit, given["directory"])
    elif given["resume"] and folder.has_run(given["out"]):
        options = options.with_upstream_defaults(
            folder.read(given["out"]).manifest.options.selection.upstream_defaults
        )
    elif given["output"]:
        options = options.with_upstream_defaults(upstream_flags.defaults(given))
    settings = options.settings
    if settings.coverage and (settings.warm_start or given["executor"] == "slurm"):
        raise UserError("--coverage and --since work with neither --warm-start nor --executor slurm.")
    if settings.budget and (given["executor"] == "slurm" or given["turns"]):
        raise UserError("--budget is for one sweep on this machine, and not for Slurm or ab.")
    if given["steps"] and not options.selection.scripts:
        raise UserError("--steps is for --script.")
    if options.selection.scripts and (
        settings.coverage or settings.warm_start or settings.export_profiler_trace
    ):
        raise UserError("--script works with none of --coverage, --warm-start and --export-profiler-trace.")
    if settings.warm_start and (settings.accuracy or settings.cache == "keep"):
        raise UserError(
            "--warm-start times a cold compile, then a warm one. Drop --accuracy and --cache keep."
        )
    return options, directory, earlier
