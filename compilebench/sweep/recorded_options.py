"""The options that --rerun-failed, --since, --resume and `bisect` take from a run folder, and where to run.

`directory` is the value of --directory, which allows whatever code the run names.
"""

from compilebench.errors import UserError
from compilebench.records.environment import result_variables
from compilebench.records.options import Options, Selection, changes
from compilebench.runs.folder import COVERAGE, Run
from compilebench.sweep import permission
from compilebench.text import indented


def to_resume(run: Run, max_failures: int | None, directory: str | None) -> tuple[Options, str]:
    return run.manifest.options.with_settings(max_failures=max_failures), _directory(run, directory)


def to_rerun(run: Run, given: Options, directory: str | None) -> tuple[Options, str]:
    """For the cases that failed or did not finish, with any settings that are `given` anew."""
    _require_only_settings("--rerun-failed", given)
    done = {case_id for case_id, result in run.finished.items() if not result.status.is_failure}
    if not (left := [case.id for case in run.manifest.cases if case.id not in done]):
        raise UserError(f"no case failed in {run.path}, so there is nothing to run again.")
    return to_repeat(run, left, given, directory)


def since(run: Run, given: Options, directory: str | None) -> tuple[Options, str]:
    """For all its cases, on kept caches unless the settings that are `given` say otherwise."""
    _require_only_settings("--since", given)
    if not (run.path / COVERAGE).exists():
        raise UserError(f"{run.path} does not say what its cases executed. Make a run with --coverage.")
    settings = {"cache": "keep", "budget": None, **given.settings.model_dump(exclude_unset=True)}
    return run.manifest.options.with_settings(**settings), _directory(run, directory)


def to_repeat(run: Run, case_ids: list[str], given: Options, directory: str | None) -> tuple[Options, str]:
    chosen = _directory(run, directory)
    # PYTHONPATH may differ, because it is how another torch is chosen.
    then, now = (
        each | {"PYTHONPATH": ""} for each in (run.manifest.environment.variables, result_variables())
    )
    if not directory and then != now:
        raise UserError(
            f"set these variables as they were for {run.path}, or a pass would prove nothing:\n"
            f"{indented(changes(then, now))}\nTo go on as they are, pass --directory."
        )
    settings = {"budget": None, **given.settings.model_dump(exclude_unset=True)}
    return run.manifest.options.narrowed(case_ids).with_settings(**settings), chosen


def _require_only_settings(flag: str, given: Options) -> None:
    if given.axes or given.selection != Selection():
        raise UserError(f"{flag} takes the models and their configuration from the run. Leave them out.")


def _directory(run: Run, directory: str | None) -> str:
    return permission.directories(run, [run.manifest], directory)[run.manifest.directory]
