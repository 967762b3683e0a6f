"""A script's case from start to finish: run it eagerly, time it, run it compiled, and judge."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from compilebench.records import protocol
from compilebench.records.result import Result, Skip, Status
from compilebench.records.script import ScriptRun
from compilebench.worker.check.arithmetic import JitterOptions
from compilebench.worker.check.policy import POLICY
from compilebench.worker.compile.compilation import notes_on
from compilebench.worker.draft import Draft
from compilebench.worker.script import checking, drift, landlock, timing
from compilebench.worker.script.execution import Failure, Plan
from compilebench.worker.script.following import Followed, Following, Options
from compilebench.worker.script.models import Compiling
from compilebench.worker.script.process import ScriptProcess
from compilebench.worker.script.steps import Unit
from compilebench.worker.supervised import SupervisedContext

TRAINING = "training"  # the evidence that decided, if the steps did
# The sign and the size of each run's jitter. Opposite signs tip any ReLU that rounding could have tipped.
NOISE_RUNS = ((1, 1), (-1, 1), (1, 16), (-1, 16))
UNCONFINED = "this kernel has no Landlock, so what native code and other programs write was not held back"


class _EndedError(Exception):
    """The case can go no further. The message is its reason."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class _Script:
    task: protocol.Measure
    context: SupervisedContext

    def follow(self, phase: str, plan: Plan, options: Options) -> Followed:
        self.context.enter(phase)
        with ScriptProcess(self.task.folder, Following(self.task, self.context, plan, options)) as process:
            followed: Followed = process.receive()
            return followed

    def eagerly(self, plan: Plan, options: Options) -> Followed:
        how = "with other rounding" if options.jitter else "eagerly"
        return self.follow(f"running the script {how}", replace(plan, compiling=Compiling.NOTHING), options)


def run_script(task: protocol.Measure, context: SupervisedContext) -> Result:
    script, result = _Script(task, context), Draft(case=task.case, status=Status.INCONCLUSIVE)
    result.note(*[UNCONFINED] * (not landlock.version()))
    try:
        eager, plan = _first_run(script, result)
        if task.probe and task.probe.callable is not None:
            return _probed(script, plan)
        context.start_compiling(result.ended(Status.CRASH))
        measured = None if task.settings.accuracy else timing.measure(task, context, plan, eager.fits_twice)
        compiled = _compiled_run(script, result, plan, eager)
        failure = checking.merge(result, compiled)
        if plan.unit is not Unit.CALL:
            _judge_training(script, result, plan, eager, compiled, failure)
        if failure is not None:
            raise _EndedError(failure.status, failure.reason)
        if missed := eager.uses[len(compiled.uses) :]:
            raise _EndedError(Status.INCONCLUSIVE, f"compiled, the script never came to {missed[0]}")
        if measured:
            _add_figures(result, measured, compiled)
        result.note(*notes_on(result.capture))
        return result.ended(Status.PASS)
    except _EndedError as ended:
        if ended.status is Status.SKIPPED:
            result.skip = Skip.NOT_APPLICABLE
        return result.ended(ended.status, str(ended))


def _first_run(script: _Script, result: Draft) -> tuple[Followed, Plan]:
    """It finds out whether the script trains, and what it compiles."""
    case, wanted = script.task.case, script.task.settings.steps
    plan = Plan(Unit.CALL if case.mode == "inference" else Unit.OPTIMIZER, wanted)
    eager = script.eagerly(plan, Options(is_first=case.mode == "native"))
    if plan.unit is Unit.OPTIMIZER and not eager.steps and not eager.failure:
        plan = replace(plan, unit=Unit.BACKWARD if eager.counts[Unit.BACKWARD] else Unit.CALL)
        eager = script.eagerly(plan, Options()) if plan.unit is Unit.BACKWARD else eager
    steps = min(wanted, eager.counts[Unit.CALL]) if plan.unit is Unit.CALL else len(eager.steps)
    if eager.failure:
        status = Status.EAGER_FAIL_TO_RUN if eager.models else Status.MODEL_FAIL_TO_LOAD
        raise _raised(status, eager.failure, len(eager.steps) + 1 if eager.models else None)
    if not eager.models:
        why = (
            "the script called no model: nothing compiled, and no module with parameters, in its own process"
        )
        raise _EndedError(Status.NOT_COMPILED, why)
    trains = plan.unit is not Unit.CALL
    result.script = ScriptRun(mode="training" if trains else "inference", steps=steps)
    result.as_written = case.as_written and eager.compiles_itself and not case.regions
    result.note(*_notes_on_first_run(eager, plan, script.task))
    if case.training and not trains:
        raise _EndedError(Status.INCONCLUSIVE, "the script ended without training")
    if case.regions and eager.no_regions:
        raise _EndedError(Status.SKIPPED, eager.no_regions)
    if case.freezing and trains:
        raise _EndedError(Status.SKIPPED, Skip.NOT_APPLICABLE.reason("freezing is for inference only"))
    own = Compiling.AS_WRITTEN if eager.compiles_itself else Compiling.WHOLE
    compiling = Compiling.REGIONS if case.regions else own
    return eager, Plan(
        plan.unit, steps, compiling, eager.models, eager.trains, 2 * eager.calls, eager.has_drawn
    )


def _notes_on_first_run(eager: Followed, plan: Plan, task: protocol.Measure) -> Iterator[str]:
    if eager.has_ended and eager.counts[plan.unit] < plan.steps:
        yield f"the script ended early, after {eager.counts[plan.unit]} of the {plan.steps} {plan.unit}"
    if plan.unit is Unit.CALL and task.case.mode == "native":
        if not eager.has_ended:
            yield "it had made no optimizer when it was stopped. If it trains later, pass --training"
        elif eager.has_optimizer:
            yield "it made an optimizer and took no step, so it was checked as inference"
    if plan.unit is Unit.CALL and any(eager.trains):
        yield "it calls no backward(), so its models' gradients were checked, but not its updates"
    if eager.device.partition(":")[0] != task.case.device.partition(":")[0]:
        yield f"the script ran its models on {eager.device}"


def _compiled_run(script: _Script, result: Draft, plan: Plan, eager: Followed) -> Followed:
    compiled = script.follow(protocol.COMPILING.name, plan, Options(check=checking.check_each))
    result.capture, result.compile_code = compiled.capture, compiled.compile_code
    if compiled.failure:
        _amend(result, failed_callable=compiled.last_use)
        step = len(compiled.steps) + 1 if plan.unit is not Unit.CALL else compiled.counts[Unit.CALL] + 1
        raise _raised(Status.FAIL_TO_RUN, compiled.failure, step)
    if compiled.why_no_graph:
        raise _EndedError(Status.NOT_COMPILED, compiled.why_no_graph)
    return compiled


def _judge_training(
    script: _Script, result: Draft, plan: Plan, eager: Followed, compiled: Followed, failure: Result | None
) -> None:
    """`failure` is that of a model's own check. It raises if the steps add anything to that."""
    is_wrong = failure is not None and failure.status is Status.FAIL_ACCURACY
    losses = {
        f"{side}_losses": tuple(sum(step.losses) for step in run.steps if step.losses)
        for side, run in (("eager", eager), ("compiled", compiled))
    }
    _amend(result, **losses)
    try:
        found = _drift(script, plan, eager, compiled, Options(), 2 if is_wrong else len(NOISE_RUNS))
        if found.parting and plan.draws and not is_wrong:
            found = _on_the_same_draws(script, plan, compiled) or found
    except _EndedError:
        if failure is None:
            raise
        return
    _amend(result, drift_ratio=found.ratio, parted_at=found.parting and found.parting.step)
    if found.parting and failure is not None and is_wrong:
        raise _EndedError(failure.status, f"{found.parting.reason}. On its own, {failure.reason}")
    if found.parting and (failure is None or failure.status is Status.INCONCLUSIVE):
        result.decided_by, result.error_ratio = TRAINING, found.ratio
        _amend(result, failed_callable=None)
        raise _EndedError(Status.FAIL_ACCURACY, found.parting.reason)
    if not found.parting and found.steps < len(eager.steps):
        why = f"training was not judged from step {found.steps + 1} on: {found.why_no_further}"
        if not found.steps and failure is None:
            raise _EndedError(Status.INCONCLUSIVE, why)
        result.note(why)
        _amend(result, steps=found.steps)


def _drift(
    script: _Script, plan: Plan, eager: Followed, compiled: Followed, options: Options, most_runs: int
) -> drift.Drift:
    """Eager is run again with other rounding, for as long as the compiled run seems to part from it."""
    noise: list[list[drift.Step]] = []
    why_unrepeatable = functools.cache(
        lambda: drift.other_start(script.eagerly(plan, options).steps, eager.steps)
    )
    for sign, factor in NOISE_RUNS[:most_runs]:
        if not (found := drift.judge(compiled.steps, eager.steps, noise, POLICY)).parting:
            return found
        jitter = JitterOptions(script.task.case.seed + factor, sign, basic_too=False)
        run = script.eagerly(plan, replace(options, jitter=jitter, jitter_factor=factor))
        if run.failure and not run.steps:
            why = f"eager's own drift is not known, since with other rounding: {run.failure.description}"
            raise _EndedError(Status.INCONCLUSIVE, why)
        if drift.other_start(run.steps, eager.steps) and (what := why_unrepeatable()):
            why = f"the script is not repeatable: {what} differs between two eager runs from one seed"
            raise _EndedError(Status.INCONCLUSIVE, why)
        noise.append(run.steps)
    return drift.judge(compiled.steps, eager.steps, noise, POLICY)


def _on_the_same_draws(script: _Script, plan: Plan, first: Followed) -> drift.Drift | None:
    """A verdict that is not wrong, if the order in which tensors were filled is all that was."""
    options = Options(draws_row_major=True)
    eager = script.eagerly(plan, options)
    compiled = script.follow(protocol.COMPILING.name, plan, options)
    if eager.failure or compiled.failure or compiled.why_no_graph or len(compiled.steps) < len(first.steps):
        return None
    found = _drift(script, plan, eager, compiled, options, len(NOISE_RUNS))
    return None if found.parting else found


def _probed(script: _Script, plan: Plan) -> Result:
    """Triage's experiment on one model. The script runs eagerly up to it, whatever the compiler would do."""
    followed = script.follow(
        "running the script eagerly", replace(plan, is_dry=True), Options(check=checking.probe)
    )
    if followed.failure:
        raise _raised(Status.EAGER_FAIL_TO_RUN, followed.failure, len(followed.steps) + 1)
    return next(iter(followed.checked.values())).model_copy(update={"case": script.task.case})


def _add_figures(result: Draft, measured: timing.Measured, checked: Followed) -> None:
    if failure := measured.compilers_failure:
        raise _raised(Status.FAIL_TO_RUN, failure, measured.compiled.step + 1)
    result.timing, result.memory = measured.timing, measured.memory
    result.compile_time, result.capture = measured.compiled.compile_time, measured.compiled.capture
    result.note(*measured.notes)
    for name, has_grad in sorted(measured.compiled.seen - checked.seen):
        how = "with" if has_grad else "without"
        result.note(f"{name} {how} gradients was not checked, since it is first called after the last step")
    _amend(result, outside_share=measured.outside_share)


def _amend(result: Draft, **fields: object) -> None:
    assert result.script
    result.script = result.script.model_copy(update=fields)


def _raised(status: Status, failure: Failure, step: int | None) -> _EndedError:
    reason = f"step {step}: {failure.description}" if step else failure.description
    return _EndedError(Status.OOM if failure.is_out_of_memory else status, reason)
