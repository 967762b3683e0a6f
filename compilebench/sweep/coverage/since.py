"""What `--since` does with the cases that an edit cannot affect, and what it says of the edit."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from compilebench.records import torch_source
from compilebench.records.coverage import START_UP
from compilebench.records.environment import result_variables
from compilebench.records.result import Result, Skip, Status
from compilebench.runs import folder
from compilebench.runs.folder import Run
from compilebench.runs.merging import changed_manifest
from compilebench.sweep.coverage.tracker import Tracker
from compilebench.sweep.plan import Planned, PlannedSkip
from compilebench.sweep.request import Request
from compilebench.text import indented

MOST_LISTED = 20
NEVER_TRIED = (Skip.UNFINISHED, Skip.NOT_AFFECTED, Skip.OVER_BUDGET)  # so that the next run may run them


def skipping_unaffected(planned: list[Planned], tracker: Tracker) -> list[Planned]:
    return [
        replace(
            item, skip=item.skip or PlannedSkip(Skip.NOT_AFFECTED, _why(tracker.unaffected[item.case.id]))
        )
        if item.case.id in tracker.unaffected
        else item
        for item in planned
    ]


def run_without_torch(out: Path, request: Request, earlier: Run, tracker: Tracker) -> Run | None:
    """The whole run, if no case is affected. Importing torch would take most of its time."""
    results = []
    for result in earlier.results:
        if status := tracker.unaffected.get(result.case.id):
            results.append(Result.skipped(result.case, Skip.NOT_AFFECTED, _why(status)))
        elif result.skip not in (None, *NEVER_TRIED) and not result.attempts:
            results.append(result)
        else:
            return None
    path = tracker.sources.torch_path
    now = {"torch_path": path, "torch_source": torch_source.digests(path), "variables": result_variables()}
    updates = {
        "started": datetime.now(UTC),
        "options": request.options,
        "sources": request.sources,
        "environment": earlier.manifest.environment.model_copy(update=now),
        "imports_s": 0.0,
        "toolchain": None,
    }
    run = folder.create(out, changed_manifest(earlier.manifest, updates))
    run.add_all(results)
    return run


def opening(earlier: Run, tracker: Tracker) -> str:
    changes = tracker.edit.changes
    if not changes:
        what = "only comments and layout have" if tracker.edit.has_touched_files else "nothing has"
        return f"Since {earlier.path}, {what} changed."
    lines = [f"{change}{_reach(change.executed_by)}" for change in changes[:MOST_LISTED]]
    lines += [f"and {len(changes) - MOST_LISTED} more"] * (len(changes) > MOST_LISTED)
    return f"Since {earlier.path}, these have changed:\n{indented(lines)}"


def closing(tracker: Tracker) -> Iterator[str]:
    if failed := [f"{case}: {status}" for case, status in tracker.earlier_failures.items()]:
        yield f"These failed earlier, and the edit cannot have mended them:\n{indented(failed)}"
    for cases, heading in ((START_UP, "Only the start-up executed"), (0, "No case executed")):
        if names := [str(change) for change in tracker.edit.changes if tracker.executes(change) == cases]:
            yield f"{heading} this changed code:\n{indented(names)}"


def why_untested(tracker: Tracker) -> str:
    """Why the run says nothing about the edit, if it does not."""
    edit = tracker.edit
    decisive = [change for change in edit.changes if change.is_function] or edit.changes
    if decisive and not any(map(tracker.executes, decisive)):
        return (
            "the edit is untested, because no case executed the code that is named above."
            " A --coverage run of --suite opinfo reaches much more of the compiler."
        )
    if not edit.has_touched_files and not tracker.has_run_cases:
        return f"there is no edit to test, in {tracker.sources.torch_path} or in any file that a case used."
    return ""


def with_earlier_failures(run: Run, tracker: Tracker) -> Run:
    """For the exit code: a case that was skipped would fail a full sweep, as it failed an earlier one."""
    failed = {
        case_id: Result(case=run.finished[case_id].case, status=status, reason="in an earlier run")
        for case_id, status in tracker.earlier_failures.items()
        if case_id in run.finished
    }
    return replace(run, finished=run.finished | failed)


def _why(status: Status) -> str:
    return "it executes nothing that has changed" + f", and last gave {status}" * status.is_failure


def _reach(cases: int) -> str:
    if cases & START_UP:
        return " (every case)"
    return f" ({cases.bit_count() or 'no'} case{'s' * (cases.bit_count() > 1)})"
