"""The steps of triage, in order, for each failure of a run."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from compilebench.errors import UserError
from compilebench.records import failures
from compilebench.records.options import Settings
from compilebench.records.result import Result, Status
from compilebench.runs import vetting
from compilebench.runs.folder import BUG_REPORT, Run
from compilebench.runs.repro import repro
from compilebench.sweep import permission
from compilebench.sweep.manifests import changes_since
from compilebench.sweep.request import Request
from compilebench.sweep.server import tail
from compilebench.sweep.session import start_up
from compilebench.system import disk
from compilebench.system.files import write_atomically
from compilebench.triage import diagnosis as headings
from compilebench.triage import issue, place, script, stage, workaround
from compilebench.triage.diagnosis import Diagnosis
from compilebench.triage.prober import OutOfTimeError, Prober
from compilebench.triage.progress import TriageProgress
from compilebench.triage.search import Search, confirm

# The shares of the budget by which each part must end. The rest is for the workaround.
SUBMODULE_SHARE, SEARCH_SHARE = 0.5, 0.75
HANGS = 6  # timeouts that a budget must hold, to confirm one and run its script


def triage(
    run: Run, failed: list[Result], budget_s: float, directory: str | None, progress: TriageProgress
) -> Iterator[Diagnosis]:
    """An exception is looked into once for all the cases that raised it. Wrong numbers may have any cause."""
    groups = [sorted(group, key=lambda result: result.elapsed_s or 0) for group in failures.grouped(failed)]
    origins = {id(origin): origin for origin in (run.manifest.origin(group[0].case) for group in groups)}
    vetting.require_contained(run.path)
    for recorded, chosen in permission.directories(run, list(origins.values()), directory).items():
        there = [group for group in groups if run.manifest.origin(group[0].case).directory == recorded]
        yield from _triage_in(chosen, run, there, budget_s, progress)


def _triage_in(
    directory: str, run: Run, groups: list[list[Result]], budget_s: float, progress: TriageProgress
) -> Iterator[Diagnosis]:
    """A merged run's parts may have started in different directories."""
    manifest = run.manifest
    if not Path(directory).is_dir():
        raise UserError(f"the run's paths start in {directory}, which is not here. Pass --directory.")
    request = Request.of(manifest.options.narrowed(group[0].case.id for group in groups), directory)
    with start_up(request, progress.working) as session, disk.needed(disk.of_run(run.path)):
        environment = session.environment
        progress.describe(environment, changes_since(manifest, environment, request, groups[0][0].case))
        planned = {item.case.id: item for item in session.request.plan(session.report)}
        session.prepare(list(planned.values()))
        for number, (stored, *alike) in enumerate(groups, 1):
            # The case is the one that the permitted options give, whatever the result's own file says.
            kept = stored.case.model_dump(include={"threads", "batch_size", "as_written"})
            result = stored.model_copy(update={"case": planned[stored.case.id].case.model_copy(update=kept)})
            diagnosis = Diagnosis(result, run.triage(result.case), progress.found, alike)
            diagnosis.folder.mkdir(parents=True, exist_ok=True)
            progress.began(diagnosis, number, len(groups))
            prober = Prober(session, planned[result.case.id], result.peak_rss_bytes or 0)
            investigation = Investigation(prober, diagnosis, budget_s, progress.working)
            if search := investigation.confirm(request.options.settings):
                if search.trail[0].process.reached_compiler:
                    investigation.pursue(search)
                report = issue.markdown(diagnosis, environment, repro(result.case, manifest))
                write_atomically(diagnosis.folder / BUG_REPORT, report)
                diagnosis.note(headings.REPORT, str(diagnosis.folder / BUG_REPORT))
            yield diagnosis


class Investigation:
    def __init__(
        self, prober: Prober, diagnosis: Diagnosis, budget_s: float, working: Callable[[str], None]
    ) -> None:
        self._prober = prober
        self._diagnosis = diagnosis
        self._budget_s = budget_s
        self._working = working
        self._began = time.monotonic()

    def confirm(self, settings: Settings) -> Search | None:
        diagnosis, search = self._diagnosis, None
        needed = HANGS * settings.timeout
        if diagnosis.result.status is Status.TIMEOUT and self._budget_s < needed:
            advice = f"Pass --budget {needed:.0f}, or run the case with a shorter --timeout"
            diagnosis.note(headings.CONFIRMED, f"not tried: each try takes {settings.timeout:g} s. {advice}")
            return None
        with self._step(headings.CONFIRMED, "running it again", 1):
            search, behaviour = confirm(self._prober, diagnosis.result, not settings.accuracy)
            diagnosis.note(headings.CONFIRMED, behaviour)
        if search:
            first = search.trail[0]
            diagnosis.result = first.result
            diagnosis.log_tail = "" if first.result.wrong else tail(first.process.log)
            if not first.process.reached_compiler:
                diagnosis.cause = (stage.EAGER,)
                diagnosis.note(headings.STAGE, f"{stage.EAGER}: it fails before anything is compiled")
        return search

    def pursue(self, search: Search) -> None:
        diagnosis, backend, step = self._diagnosis, "", None
        known = self._prober.session.report.uses_inductor
        uses_inductor = known.get(diagnosis.result.case.backend, search.trail[0].process.reached_inductor)
        with self._step(
            headings.STAGE, "trying the case's backend in place of the model's own", SUBMODULE_SHARE
        ):
            # A part of the model, and each stage, is compiled by the backend that its trial names.
            plain = search.smallest.configured(as_written=False)
            if not search.trail[0].result.as_written:
                search.trail[0] = replace(search.trail[0], trial=plain)
            elif not search.narrow([plain]):
                diagnosis.cause = (stage.OWN,)
                diagnosis.note(headings.STAGE, f"{stage.OWN}: it does not fail so under {plain.case.backend}")
        if search.smallest.case.is_script and search.smallest.probe.callable is None:
            diagnosis.note(headings.PLACE, "the script as a whole: none of its models fails on its own")
            if not search.smallest.case.as_written:
                with self._step(headings.STAGE, "trying earlier stages", 1):
                    stage.find_stage(search, diagnosis)
            return
        if search.smallest.case.as_written:
            with self._step(headings.SCRIPT, "writing and running the script", 1):
                script.write(search, diagnosis)
            return
        with self._step(headings.PLACE, "trying submodules", SUBMODULE_SHARE):
            if search.smallest.case.ddp and not search.narrow([search.smallest.configured(ddp=None)]):
                diagnosis.note(headings.PLACE, "the whole model: it does not fail on one rank")
            else:
                place.find_submodule(search, diagnosis)
        with self._step(headings.STAGE, "trying earlier stages", SEARCH_SHARE):
            backend = stage.find_stage(search, diagnosis)
        if search.smallest.case.ddp:
            diagnosis.note(headings.SCRIPT, "none, because it needs several ranks")
            return
        with self._step(headings.BATCH, "trying smaller batches", SEARCH_SHARE):
            place.shrink_batch(search, diagnosis)
        with self._step(headings.OPERATOR, "cutting the graph", SEARCH_SHARE):
            place.find_operator(search, diagnosis)
        # One pass proves no cure for a failure that comes and goes.
        if backend and search.is_steady:
            with self._step(headings.CAUSE, "switching off the compiler's steps", SEARCH_SHARE):
                step = stage.find_step(search, diagnosis, backend, uses_inductor)
        with self._step(headings.SCRIPT, "writing and running the script", 1):
            script.write(search, diagnosis)
        if search.is_steady:
            with self._step(headings.WORKAROUND, "trying workarounds", 1):
                workaround.find(
                    search, diagnosis, step, uses_inductor and backend not in stage.EARLIER_STAGES
                )

    @contextlib.contextmanager
    def _step(self, heading: str, doing: str, share: float) -> Iterator[None]:
        self._working(doing)
        self._prober.deadline = self._began + share * self._budget_s
        try:
            yield
        except OutOfTimeError:
            so_far = self._diagnosis.conclusions.get(heading, "unknown")
            self._diagnosis.note(heading, f"{so_far}; the search ran out of time. Raise --budget")
