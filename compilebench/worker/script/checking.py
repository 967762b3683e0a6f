"""Gives each of a script's compiled models the usual check, and makes one row of the results."""

from dataclasses import replace

from compilebench.records.result import Result, Status
from compilebench.worker.compile.compilation import notes_on
from compilebench.worker.draft import Draft
from compilebench.worker.measuring import MeasureOptions
from compilebench.worker.pipeline import run_case
from compilebench.worker.probe.probes import run_probe
from compilebench.worker.script.following import Followed, Following
from compilebench.worker.script.uses import Use

# What the row takes from the check that speaks for it.
SHOWN = (
    *("wrong", "reference", "decided_by", "eager_rng", "edge", "tf32", "dtype", "batch_size", "params"),
    *("compiled_digest", "operators", "offloaded"),
)
UNDECIDED = (Status.INCONCLUSIVE, Status.EAGER_FAIL_TO_RUN, Status.MODEL_FAIL_TO_LOAD, Status.SKIPPED)


def check_each(run: Following) -> dict[int, Result]:
    """In the script's process, once it has been stopped. The first wrong model ends it."""
    results = {}
    for index, use in enumerate(run.uses.values()):
        if use.is_compiled:
            results[index] = result = _checked(run, use)
            if not result and result.status not in (*UNDECIDED, Status.NOT_COMPILED):
                break
    return results


def _checked(run: Following, use: Use) -> Result:
    case = use.case(run.task.case)
    if not use.calls:
        return Result(case=case, status=Status.INCONCLUSIVE, reason=use.obstacle)
    # A script runs with the TF32 that it has chosen, which the check allows where it reports compile time.
    options = MeasureOptions(flops=False, operators=True, compile_time=True)
    with use.as_workload() as workload:
        return run_case(case, lambda: workload, run.backend, options, run.context)


def probe(run: Following) -> dict[int, Result]:
    task = run.task
    assert task.probe and task.probe.callable is not None
    use = list(run.uses.values())[task.probe.callable]
    task = replace(task, case=use.case(task.case), entry=task.entry.model_copy(update={"build": ""}))
    assert task.probe
    options = MeasureOptions(flops=False, speed=not task.settings.accuracy)
    with use.as_workload() as workload:
        return {0: run_probe(task, task.probe, lambda: workload, run.backend, options, run.context)}


def merge(row: Draft, run: Followed) -> Result | None:
    """Fill in `row`. Returns the result that keeps it from passing, if there is one."""
    for index, name in enumerate(run.uses):
        result = run.checked.get(index)
        prefix = f"{name}: " * (len(run.checked) > 1)
        if result is not None:  # the row has the whole script's graph breaks and recompiles
            counts = set(notes_on(result.capture))
            row.note(*(prefix + note for note in result.notes if note not in counts))
        if result is not None and result.status is Status.NOT_COMPILED:
            row.note(f"{name} was not checked on its own: {result.reason}")
    judged = {index: each for index, each in run.checked.items() if each.status is not Status.NOT_COMPILED}
    if not judged:
        return Result(
            case=row.case, status=Status.INCONCLUSIVE, reason="no model could be checked on its own"
        )
    index, shown = max(judged.items(), key=lambda pair: _weight(pair[1]))
    for name in SHOWN:
        setattr(row, name, getattr(shown, name))
    row.error_ratio = max((each.error_ratio or 0.0 for each in judged.values()), default=None)
    row.sensitivity = max(filter(None, (each.sensitivity for each in judged.values())), default=None)
    row.calls_checked = sum(each.calls_checked or 0 for each in judged.values())
    if shown:
        return None
    assert row.script
    row.script = row.script.model_copy(update={"failed_callable": index})
    if shown.status in UNDECIDED:  # the script itself ran, so none of these is its failure
        reason = f"{run.uses[index]} cannot be checked on its own: {shown.reason}"
        return shown.model_copy(update={"status": Status.INCONCLUSIVE, "reason": reason})
    row.note(*[f"the model that failed is {run.uses[index]}"] * (len(run.uses) > 1))
    return shown


def _weight(result: Result) -> tuple[object, ...]:
    """A failure speaks for the row, or else the largest model that trains."""
    return not result, result.status not in UNDECIDED, result.case.training, result.params or 0
