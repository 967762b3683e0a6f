"""A new run's manifest, and what must not have changed if an earlier run is to be resumed."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from compilebench.errors import UserError
from compilebench.records.case import Case
from compilebench.records.environment import Environment, differences
from compilebench.records.options import changes
from compilebench.records.result import Result
from compilebench.runs import folder
from compilebench.runs.folder import Manifest, Run
from compilebench.runs.merging import changed_manifest, software
from compilebench.sweep.plan import Planned
from compilebench.sweep.request import Request
from compilebench.sweep.session import Session
from compilebench.text import indented


def new_run(
    out: Path, session: Session, planned: list[Planned], elsewhere: list[Planned], pairing: str | None = None
) -> Run:
    manifest = Manifest(
        started=session.started,
        directory=session.request.directory,
        options=session.request.options,
        sources=session.request.sources,
        unlisted=session.request.unlisted,
        environment=session.environment,
        imports_s=session.imports_s,
        toolchain=session.toolchain,
        cases=tuple(item.case for item in planned),
        elsewhere=tuple(item.case for item in elsewhere),
        pairing=pairing,
    )
    return folder.create(out, manifest)


def earlier_run(out: Path, request: Request, on_cluster: bool) -> Run | None:
    """The run to resume, if there is one. This is the part of the check that needs no torch."""
    if not folder.has_run(out):
        return None
    run = folder.read(out)
    if run.manifest.parts and not on_cluster:
        raise UserError(
            f"{out} was run on several machines. Finish it with --resume --executor slurm,"
            " or resume its parts and merge again."
        )
    _require_same("other options", changes(_asked(run.manifest), _asked(request)))
    return run


def resumed(
    run: Run, session: Session, planned: list[Planned], on_cluster: bool
) -> tuple[Run, list[Planned]]:
    """The run and its unfinished cases. On a cluster the hardware may differ, and so a case's threads."""
    then, now = run.manifest.environment, session.environment
    # A run of format 1 has no case that is run as written, and it is finished in the way that it began.
    recorded = {case.id: case.as_written for case in run.manifest.cases}
    planned = [
        replace(item, case=item.case.model_copy(update={"as_written": recorded.get(item.case.id)}))
        for item in planned
    ]
    if on_cluster:
        _require_same("other software", software(then).differences(software(now)))
        possible = {item.case.model_copy(update={"threads": None}) for item in planned}
        for case in run.manifest.cases:
            if case.id not in run.finished and case.model_copy(update={"threads": None}) not in possible:
                raise UserError(
                    f"cannot resume: the run's options no longer give {case.id}. "
                    "The catalog has changed, or the run is a merge of different sweeps."
                )
    else:
        _require_same("another environment", differences(then, now))
        if run.manifest.cases != tuple(item.case for item in planned):
            raise UserError("cannot resume: the suite's catalog has changed since the run began.")
    left = recorded.keys() - run.finished.keys()
    run = amended(run, format=folder.FORMAT, directory=session.request.directory)
    return run, [item for item in planned if item.case.id in left]


def amended(run: Run, **fields: Any) -> Run:
    """The manifest is written again only if one of these fields is different."""
    manifest = changed_manifest(run.manifest, fields)
    if any(getattr(run.manifest, name) != value for name, value in fields.items()):
        folder.create(run.path, manifest)
    return Run(run.path, manifest, run.finished)


def add_skipped(run: Run, todo: list[Planned]) -> None:
    for item in todo:
        if item.skip and item.case.id not in run.finished:
            run.add(Result.skipped(item.case, item.skip.kind, item.skip.why))


def changes_since(manifest: Manifest, now: Environment, request: Request, case: Case | None = None) -> str:
    """What differs when a run's cases are run again. In a merged run, `case` picks the machine."""
    then = (manifest.origin(case) if case else manifest).environment
    edited = (name for name, new in request.sources.items() if manifest.sources.get(name, new) != new)
    return indented(differences(then, now) + [f"the content of {name}: changed" for name in edited])


def _asked(of: Manifest | Request) -> dict[str, Any]:
    files = {f"the content of {name}": content[:8] for name, content in of.sources.items()}
    settings = of.options.settings.model_dump(exclude={"max_failures"})
    return {**of.options.selection.model_dump(), **of.options.axes, **settings, **files}


def _require_same(what: str, lines: list[str]) -> None:
    if lines:
        raise UserError(f"cannot resume with {what} than the run began with:\n{indented(lines)}")
