"""Checks compilebench itself on a GPU, and exits with 1 if it finds a fault. With no PART, it runs them all.

\b
faults    planted faults and controls in float32, amp and bfloat16
known     reported miscompilations, each confirmed by direct comparison
suites    models of each suite, CUDA graphs, max-autotune, AOTInductor, --dynamic
failures  a device-side assert, a hang, running out of memory, and triage
race      tools/race, if --upstream is given
"""

import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from compilebench.system import machine
from gpu_check import failures, faults, known, race, suites
from gpu_check.driver import Driver, Report, Task

PARTS = ("faults", "known", "suites", "failures", "race")
LIMIT_S = 230


def tasks_of(part: str, device: str, upstream: Path | None, report: Report) -> list[Task]:
    match part:
        case "faults":
            return faults.tasks(report)
        case "known":
            return known.tasks()
        case "suites":
            return suites.tasks(device, report)
        case "failures":
            return failures.tasks(device, report)
        case _:
            return race.tasks(upstream, report)


def run_side_by_side(tasks: list[Task], device: str, out: Path, limit_s: int, report: Report) -> None:
    cores, shares = machine.cores(), sum(task.share for task in tasks)
    deadline = time.monotonic() + limit_s

    def run(task: Task) -> None:
        jobs = max(1, round(cores * task.share / shares))
        try:
            task.run(Driver(task.name, device, out, jobs, deadline, report))
        except Exception:  # the other tasks' results are still wanted
            report.check(task.name, traceback.format_exc())

    pool = ThreadPoolExecutor(cores)
    try:
        list(pool.map(run, tasks))
    finally:
        pool.shutdown(cancel_futures=True)


@click.command(help=__doc__)
@click.argument("parts", metavar="[PART]...", nargs=-1, type=click.Choice(PARTS))
@click.option("--device", default="cuda", show_default=True)
@click.option(
    "--out",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Keep the run folders and logs here. Default: a new folder in compilebench-runs/.",
)
@click.option(
    "--upstream",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="A working copy of PyTorch's benchmarks/dynamo, for the race.",
)
@click.option("--only", metavar="RUN", multiple=True, help="Only this run, named as its folder. Repeatable.")
@click.option("--together", is_flag=True, help="Run the parts side by side, under one time limit.")
@click.option(
    "--limit",
    metavar="SECONDS",
    type=click.IntRange(1),
    default=LIMIT_S,
    show_default=True,
    help="Stop a part after this long. What is unfinished is a fault.",
)
def command(
    parts: tuple[str, ...],
    device: str,
    out: Path | None,
    upstream: Path | None,
    only: tuple[str, ...],
    together: bool,
    limit: int,
) -> None:
    report = Report()
    plan = {part: tasks_of(part, device, upstream, report) for part in parts or PARTS}
    if together:
        plan = {" and ".join(plan): [task for tasks in plan.values() for task in tasks]}
    names = [task.name for tasks in plan.values() for task in tasks]
    if unknown := set(only) - set(names):
        raise click.UsageError(f"there is no run {min(unknown)}. Choose from {', '.join(names)}.")
    chosen = only or names
    out = out or Path("compilebench-runs", time.strftime("gpu-check-%Y%m%d-%H%M%S")).resolve()
    if used := [name for name in chosen if (out / name).exists()]:
        raise click.UsageError(f"{out / used[0]} exists already. Choose another --out.")
    for part, offered in plan.items():
        if tasks := [task for task in offered if task.name in chosen]:
            out.mkdir(parents=True, exist_ok=True)
            start = time.monotonic()
            report.say(f"== {part} on {device}, into {out}")
            run_side_by_side(tasks, device, out, limit, report)
            report.say(f"== {part} took {time.monotonic() - start:.0f} s")
    for line in report.faults:
        report.say(line)
    report.say(f"{report.checks} checks, {len(report.faults)} with a fault")
    raise SystemExit(bool(report.faults))
