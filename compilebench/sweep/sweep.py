"""A whole run on this machine: start or resume its folder, run its cases, and keep the folder current."""

import contextlib
import time
from pathlib import Path
from typing import NamedTuple

from compilebench.runs import folder
from compilebench.runs.folder import Run
from compilebench.runs.spreadsheets import export
from compilebench.sweep import manifests
from compilebench.sweep.budget import Budget
from compilebench.sweep.cache_home import cache_home
from compilebench.sweep.coverage import since
from compilebench.sweep.coverage.tracker import Tracker
from compilebench.sweep.kept_cache import kept_cache
from compilebench.sweep.learned_costs import LearnedCosts
from compilebench.sweep.progress import SweepProgress
from compilebench.sweep.request import Request
from compilebench.sweep.session import start_up
from compilebench.sweep.supervise import Supervisor
from compilebench.sweep.turns import Turns
from compilebench.system import disk

EXPORT_SHARE = 0.02  # of the time, at most, goes to rewriting the CSV files


class Swept(NamedTuple):
    run: Run
    own_fault: bool  # compilebench itself failed on some case
    tracker: Tracker | None = None
    budget: Budget | None = None


def sweep(
    request: Request,
    out: Path,
    resume: bool,
    progress: SweepProgress,
    baseline: Run | None = None,
    turns: Turns | None = None,
) -> Swept:
    """With a `baseline`, only the cases that a change since then can affect are run."""
    settings, is_kept = request.options.settings, request.options.settings.cache == "keep"
    began = time.monotonic()
    disks = [disk.of_run(out), *([disk.of_cache(cache_home())] if is_kept else [])]
    with folder.claimed(out, resume):
        run = manifests.earlier_run(out, request, on_cluster=False)
        tracker = None
        if settings.coverage:
            earlier = baseline or run
            tracker = Tracker(request, earlier.read_coverage() if earlier else None)
        if tracker and baseline:
            progress.say(since.opening(baseline, tracker))
            if skipped := since.run_without_torch(out, request, baseline, tracker):
                export(skipped)
                tracker.save(skipped)
                return Swept(skipped, False, tracker)
        with (
            start_up(request, progress.say, not settings.accuracy, records=bool(tracker)) as session,
            disk.needed(*disks),
        ):
            progress.describe(session.environment)
            todo, elsewhere = session.plan()
            if run:
                run, todo = manifests.resumed(run, session, todo, on_cluster=False)
            elif tracker:
                todo = since.skipping_unaffected(todo, tracker)
            costs = LearnedCosts(session.request, session.environment)
            runnable = costs.applied([item for item in todo if not item.skip])
            if turns:
                runnable.sort(key=lambda item: item.case.id)
            else:  # the longest first end soonest, but the cheapest first give the first verdicts soonest
                runnable.sort(key=lambda item: item.cost_s, reverse=not baseline)
            cache = kept_cache(session.environment) if is_kept else None
            session.prepare(runnable)
            run = run or manifests.new_run(out, session, todo, elsewhere, turns.pairing if turns else None)
            budget = None
            if settings.budget:
                budget = Budget(settings.budget, began, runnable, costs.operators(runnable))
            supervisor = Supervisor(session, run, runnable, cache, tracker, turns, budget)
            try:
                manifests.add_skipped(run, todo)
                progress.started(run, runnable)
                if _follow(supervisor, run, progress, settings.max_failures) and budget:
                    run.add_all(list(budget.left_out()))
            finally:
                export(run)
                costs.learn(run.finished.values())
                if tracker:
                    tracker.save(run)
            # A user's backend may have had the toolchain prepared after the manifest was written.
            run = manifests.amended(run, toolchain=run.manifest.toolchain or session.toolchain)
            return Swept(run, supervisor.own_fault, tracker, budget)


def _follow(supervisor: Supervisor, run: Run, progress: SweepProgress, max_failures: int | None) -> bool:
    """Returns False if it stopped at `max_failures`."""
    next_export, is_stale, failures = _export(run), False, 0
    with contextlib.closing(supervisor.results()) as results:
        for result in results:
            if result is not None:
                run.add(result)
                is_stale = True
            if is_stale and time.monotonic() >= next_export:
                next_export, is_stale = _export(run), False
            if result is not None:
                progress.finished(result)
                failures += result.status.is_failure
                if failures == max_failures:
                    return False
            elif not supervisor.scheduler.is_only_timing:
                progress.advance({slot.item.case.id: slot.active_s for slot in supervisor.scheduler.slots})
    return True


def _export(run: Run) -> float:
    """Returns the earliest time for the next export."""
    began = time.thread_time()
    export(run)
    return time.monotonic() + (time.thread_time() - began) / EXPORT_SHARE
