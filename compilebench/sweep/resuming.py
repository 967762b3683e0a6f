"""What has changed since a run began, and what must not have if it is to be resumed."""

from dataclasses import replace
from typing import Any

from compilebench.errors import UserError
from compilebench.records.environment import Environment, differences
from compilebench.records.options import Options
from compilebench.runs import folder
from compilebench.runs.folder import Manifest, Run
from compilebench.sweep.plan import Planned
from compilebench.text import indented


def asked(options: Options, sources: dict[str, str]) -> dict[str, Any]:
    files = {f"the content of {name}": content[:8] for name, content in sources.items()}
    settings = options.settings.model_dump(exclude={"max_failures"})
    return {**options.selection.model_dump(), **options.axes, **settings, **files}


def require_same(what: str, lines: list[str]) -> None:
    if lines:
        raise UserError(f"cannot resume with {what} than the run began with:\n{indented(lines)}")


def since(then: Environment, now: Environment, manifest: Manifest, sources: dict[str, str]) -> list[str]:
    """What differs when some of a run's cases are run again."""
    edited = (name for name, content in sources.items() if manifest.sources.get(name, content) != content)
    return differences(then, now) + [f"the content of {name}: changed" for name in edited]


def as_recorded(planned: list[Planned], run: Run) -> list[Planned]:
    """A run of format 1 has no case that is run as written, and it is finished in the way that it began."""
    recorded = {case.id: case.as_written for case in run.manifest.cases}
    return [
        replace(item, case=item.case.model_copy(update={"as_written": recorded[item.case.id]}))
        if item.case.id in recorded
        else item
        for item in planned
    ]


def taken_up(run: Run, directory: str) -> Run:
    """The run, with the format and the directory that its remaining cases will have."""
    manifest = Manifest(**dict(run.manifest) | {"format": folder.FORMAT, "directory": directory})
    if (manifest.format, directory) != (run.manifest.format, run.manifest.directory):
        folder.create(run.path, manifest)
    return Run(run.path, manifest, run.finished)
