"""What --dry-run prints."""

from datetime import timedelta

from rich.console import Console

from compilebench.records.environment import Environment
from compilebench.records.options import Options
from compilebench.sweep.plan import Planned
from compilebench.views import terminal

START_UP_S = 10
UNTIMED_SHARE = 0.5  # of a case's cost, with batched builds and no timing


def print_plan(out: Console, planned: list[Planned], environment: Environment, options: Options) -> None:
    settings = options.settings
    share = UNTIMED_SHARE if settings.accuracy and not settings.stock_build else 1
    lines = [
        f"skip    {item.case.id}: {item.skip}"
        if item.skip
        else f"{item.cost_s * share:5.0f} s {item.case.id}"
        for item in planned
    ]
    terminal.say(
        out, "\n".join([terminal.torch_line(environment), terminal.machine_line(environment), *lines])
    )
    costs = [item.cost_s * share for item in planned if not item.skip]
    slots = min(settings.jobs or environment.cores, environment.cores) if environment.device == "cpu" else 1
    total = timedelta(seconds=round(START_UP_S + max(sum(costs) / slots, *costs, 0)))
    terminal.say(
        out,
        f"{len(costs)} to run and {len(planned) - len(costs)} skipped: about {total}, {slots} at a time."
        " The estimate is from catalog costs, measured under --fast on two cores.",
    )
