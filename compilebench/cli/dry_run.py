"""What --dry-run prints."""

from datetime import timedelta

from compilebench.runs.folder import Run
from compilebench.sweep.coverage import since
from compilebench.sweep.coverage.tracker import Tracker
from compilebench.sweep.learned_costs import LearnedCosts
from compilebench.sweep.progress import SweepProgress
from compilebench.sweep.request import Request
from compilebench.sweep.session import start_up

START_UP_S = 10


def print_plan(request: Request, progress: SweepProgress, baseline: Run | None) -> None:
    settings = request.options.settings
    with start_up(request) as session:
        progress.describe(session.environment)
        planned, _ = session.plan()
    if baseline:
        tracker = Tracker(request, baseline.read_coverage())
        progress.say(since.opening(baseline, tracker))
        planned = since.skipping_unaffected(planned, tracker)
    learned = LearnedCosts(request, session.environment)
    planned = learned.applied(planned)
    lines = [
        f"skip    {item.case.id}: {item.skip}" if item.skip else f"{item.cost_s:5.0f} s {item.case.id}"
        for item in planned
    ]
    progress.say("\n".join(lines))
    limits, todo = session.limits(settings), [item for item in planned if not item.skip]
    costs = [item.cost_s for item in todo]
    held = [limits.share(session.demand(item.case, item.memory_bytes)) for item in todo]
    machine_s = sum(cost * part for cost, part in zip(costs, held, strict=True))
    slots = round(sum(costs) / machine_s) if machine_s else limits.cores
    total = timedelta(seconds=round(START_UP_S + max(machine_s, *costs, 0)))
    source = "catalog costs, measured under --fast on two cores"
    if known := sum(learned.knows(item.case) for item in todo):
        source = f"this machine's earlier runs of {known} of these cases"
    progress.say(
        f"{len(costs)} to run and {len(planned) - len(costs)} skipped: about {total}, {slots} at a time."
        f" The estimate is from {source}."
    )
    if settings.budget:
        progress.say(
            f"--budget will choose among them, to end in {timedelta(seconds=round(settings.budget))}."
        )
