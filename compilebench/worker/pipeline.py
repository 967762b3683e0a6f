"""One case from start to finish: build, run eagerly, find the reference, compile, check, time."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch

from compilebench.records.case import Case
from compilebench.records.hooks import Hook
from compilebench.records.protocol import COMPILING, LOADING_MODEL
from compilebench.records.result import Result, Skip, Status
from compilebench.text import describe
from compilebench.worker import devices, internals, tf32
from compilebench.worker.check import calls, edges, integers, refusal, trace
from compilebench.worker.check.exact import checked_exactly
from compilebench.worker.check.finding import FaultError
from compilebench.worker.check.fingerprint import fingerprint
from compilebench.worker.check.first_run import RefusedCallError, first_eager_run
from compilebench.worker.check.judge import Verdict, judge
from compilebench.worker.check.randomness import fault_in_randomness
from compilebench.worker.check.runner import CallError, Runner, RunOptions
from compilebench.worker.check.second_weights import check_second_weights
from compilebench.worker.check.stages import Evidence, check
from compilebench.worker.check.tolerances import Tolerances
from compilebench.worker.compile import raised_warnings, regions
from compilebench.worker.compile.backends import Backend
from compilebench.worker.compile.compilation import Compilation
from compilebench.worker.compile.source_code import compile_code, own_code
from compilebench.worker.context import WorkerContext
from compilebench.worker.ddp.runner import RankRunner
from compilebench.worker.draft import Draft
from compilebench.worker.measuring import MeasureOptions, measure, trace_compiler
from compilebench.worker.perf import flops, operators
from compilebench.worker.state import inputs
from compilebench.worker.state.rewind import can_rewind
from compilebench.worker.state.snapshot import Role
from compilebench.worker.state.workload import SkipError, Workload

SLOW_FLOAT64 = 5e12  # FLOPs a second, under which the time of a float64 reference is estimated first
FIRST_CALL = RunOptions(calls=1)


class LoadError(Exception):
    """Building the model raised the exception that is this one's cause."""

    @classmethod
    def of(cls, cause: BaseException) -> "LoadError":
        error = cls()
        error.__cause__ = cause
        return error


def run_case(
    case: Case,
    build: Callable[[], Workload],
    backend: Backend,
    options: MeasureOptions,
    context: WorkerContext,
    built: Workload | None = None,
) -> Result:
    """Given a workload that is `built` already, `build` is called only if that cannot be rewound."""
    result = Draft(case=case, status=Status.INCONCLUSIVE)
    stack = contextlib.ExitStack()
    try:
        context.enter(LOADING_MODEL.name)
        workload = stack.enter_context(loaded(case, build, built))
        if isinstance(workload.model, torch.jit.ScriptModule):
            why = "it is a TorchScript module, which torch.compile cannot look into"
            return result.ended(Status.NOT_COMPILED, f"{why}. Return the module that it was made from")
        if not workload.is_operator:
            result.batch_size = workload.batch_size or case.batch_size or inputs.batch_size(workload.calls[0])
        result.is_operator = workload.is_operator
        result.tokens, result.is_overhead = workload.tokens, workload.is_overhead
        result.note(*workload.notes)

        blocks = regions.find(workload.model, case.regions) if case.regions else []
        if case.regions and not blocks:
            raise regions.refusal(workload.model, case.regions)

        context.enter("running eagerly")
        rebuild = None if can_rewind((workload.model, workload.calls)) else partial(loaded, case, build)
        # What is timed is compiled with torch's defaults. A verdict alone has no use for TF32.
        allowed = tf32.operators(case.device, case.tf32) if options.compile_time or case.tf32 else ()
        runner = (RankRunner if case.ddp else Runner)(
            case, workload, rebuild, policy=options.policy, tf32=allowed
        )
        try:
            with raised_warnings.collected() as own_warnings:
                runner, eager, notes = first_eager_run(runner)
        except RefusedCallError as refused:
            arrives_compiled = bool(refusal.accepted_calls(refused).own_backends)
            compilation = Compilation.of(case, backend, context.clock, context.broken, arrives_compiled)
            stack.enter_context(compilation.begun())
            context.start_compiling(result.ended(Status.CRASH))
            refusal.require_refusal(refused, compilation)
            raise
        has_tf32 = eager.precision == torch.float32 and runner.uses_tf32()
        result.tf32 = allowed if has_tf32 else ()
        result.params = workload.parameter_count()
        is_as_asked = calls.autocast_dtype(case) or workload.is_operator
        result.dtype = case.dtype if is_as_asked else str(runner.dtype).removeprefix("torch.")

        context.enter("computing the reference")
        is_counted = options.flops and Hook.FLOPS not in context.broken
        tally = flops.Tally(passes=1 + runner.differentiates) if is_counted else None
        watch = tally.watching if tally else contextlib.nullcontext
        start = Evidence(runner, eager, Tolerances(runner.policy), context.fits, context.references, watch)
        start = replace(start, notes=notes, on_shortage=context.note_short_of_device_memory)
        evidence, _ = check(replace(start, float64_s=_float64_seconds(runner, context)), compiled=[])
        result.reference, result.fingerprint = evidence.reference, fingerprint(eager, evidence.tolerances)
        if tally:
            context.enter("counting FLOPs")
            try:
                result.work = evidence.once("work", partial(tally.work, runner))
            except CallError as error:
                result.note(f"no FLOP count, because under torch's counter eager raised {error}")
        if options.operators and not case.ddp:  # where a step of one rank alone could wait for the others
            result.operators = evidence.once("operators", partial(operators.of_eager, runner))

        compilation = Compilation.of(case, backend, context.clock, context.broken, bool(eager.own_backends))
        changed_state = sorted(key.name for _, key in eager.changed_places() if key.role is Role.STATE)
        if compilation.is_ahead_of_time and changed_state:
            why = "AOTInductor's copy of that cannot be read or reset"
            raise SkipError(f"the model changes {changed_state[0]}, and {why}", Skip.NOT_APPLICABLE)
        result.as_written = case.as_written and bool(eager.own_backends) and not blocks
        result.compile_code = own_code(case, {}) if result.as_written else compile_code(case, blocks)
        result.eager_rng = eager.drew_random_numbers and bool(case.ddp)  # ranks compile only once
        result.note(*_notes_before_compiling(case, eager))
        stack.enter_context(compilation.begun(result.eager_rng))
        stack.callback(lambda: context.note_compiler_cpu(compilation.cpu_s))
        context.start_compiling(result.ended(Status.CRASH))
        with compilation.reporting_code(context.note_code), raised_warnings.collected() as warned:
            try:
                compiled, *_, generators = runner.run(
                    eager, RunOptions(), compilation, contextlib.nullcontext
                )
            finally:
                result.note(*raised_warnings.notes(warned, own_warnings))

        context.enter("checking")
        result.capture = compilation.capture()
        if not compilation.graph_runs:
            return result.ended(Status.NOT_COMPILED, compilation.why_no_graph())
        result.compile_time = compilation.cost() if options.compile_time else None
        if options.only_compiles:
            return result.ended(Status.INCONCLUSIVE)
        result.note(*compilation.notes())
        used = {Hook.COUNTERS: True, Hook.PHASES: options.compile_time, Hook.FLOPS: options.flops}
        result.note_loss({hook for hook in compilation.broken if used.get(hook)})
        result.calls_checked = len(compiled)
        result.compiled_digest = trace.digest(compiled, runner.changed(compiled, eager.step))
        has_own_draws = eager.drew_random_numbers and not case.ddp
        has_own_draws = has_own_draws and (
            generators != eager.generators or bool(judge(compiled, eager, evidence.tolerances).wrong)
        )
        evidence, verdict = check(evidence, [] if has_own_draws else compiled)
        del compiled
        if verdict.wrong:
            return result.judged(verdict, evidence)

        # The figures go into a copy, and are reported only if the program passes all that follows.
        measured = result.model_copy(update={"notes": ()})
        if options.speed or options.profiles:
            measure(measured, evidence, compilation, options, context)

        context.enter("checking again")
        timed, random_fault = evidence, None
        if has_own_draws:
            random_fault = fault_in_randomness(evidence, compilation)
        else:
            evidence, again = check(evidence, runner.record(eager, FIRST_CALL, compilation))
            result.calls_checked += 1
            if again.wrong or (
                again.status is not Status.PASS and verdict.status is Status.PASS and not has_tf32
            ):
                result.wrong = again.mismatch and again.mismatch.model_copy(update={"call": len(eager.trace)})
                result.error_ratio = verdict.error_ratio
                return result.judged(again, evidence, "call 1 repeated at the end")
            result.error_ratio = None if has_tf32 else again.error_ratio

        if result.operators:
            result.offloaded = operators.offloaded(runner, result.operators, compilation)

        with internals.eager_random_numbers() if has_own_draws else contextlib.nullcontext():
            if has_tf32 or has_own_draws:
                context.enter(COMPILING.name)
                result.tf32, result.eager_rng = (), result.eager_rng or has_own_draws
                result.note(*_notes_on_second_check(allowed * has_tf32, has_own_draws))
                evidence, verdict = checked_exactly(evidence, compilation, has_tf32, has_own_draws)
                result.reference = evidence.reference
                result.fingerprint = fingerprint(evidence.eager, evidence.tolerances)
                if verdict.wrong:
                    return result.judged(verdict, evidence)
            if random_fault:  # only now, since a fault that shows on eager's draws can be reported exactly
                raise random_fault
            result.sensitivity = verdict.sensitivity.smallest_error
            verdict = _checked_further(result, evidence, verdict, compilation, context)

        result.eager_rng = eager.drew_random_numbers
        if verdict.status is Status.PASS:
            result.timing, result.memory, result.top_operators = (
                measured.timing,
                measured.memory,
                measured.top_operators,
            )
            result.tf32 = measured.tf32
            result.note(*measured.notes)
            trace_compiler(result, timed, compilation, options, context)
        return result.judged(verdict, evidence)
    except FaultError as fault:
        return result.faulted(fault)
    except SkipError as skip:
        result.skip = skip.kind
        return result.ended(Status.SKIPPED, str(skip))
    except (LoadError, CallError) as error:
        return _raised(result, error, context)
    except torch.OutOfMemoryError as error:  # in copying weights or inputs
        return _raised(result, LoadError.of(error), context)
    finally:
        stack.close()


def _checked_further(
    result: Draft, evidence: Evidence, verdict: Verdict, compilation: Compilation, context: WorkerContext
) -> Verdict:
    """On other inputs and weights, which come last because they may need another compile."""
    if result.case.edge_cases:
        context.enter("checking edge cases")
        for edge, obstacle in edges.check_edges(evidence, compilation):
            result.calls_checked = (result.calls_checked or 0) + (not obstacle)
            result.note(*[f"not checked with {edge}: {obstacle}"] * bool(obstacle))
    if evidence.runner.given.refusals:
        context.enter("checking error inputs")
        result.calls_checked = (result.calls_checked or 0) + refusal.check_error_inputs(
            evidence.runner, compilation
        )
    context.enter("checking a second set of weights")
    verdict = check_second_weights(evidence, verdict, compilation, result.note)
    if not result.case.ddp and (truer := integers.with_true_sensitivity(evidence, verdict)):
        result.note(integers.ADVICE)
        return truer
    return verdict


@contextlib.contextmanager
def loaded(case: Case, build: Callable[[], Workload], built: Workload | None = None) -> Iterator[Workload]:
    """The seeded model and its calls, in the case's mode, dtype, batch size and device."""
    with contextlib.ExitStack() as stack:
        try:
            devices.seed_everything(case.seed)
            workload = stack.enter_context(calls.prepared(built or build(), case))
        except (SkipError, LoadError):
            raise
        except (Exception, SystemExit) as error:
            raise LoadError from error
        yield workload


def failure_of(error: LoadError | CallError) -> tuple[Status, BaseException]:
    """Whose fault it is, and what was raised."""
    cause = error.__cause__ or error if isinstance(error, LoadError) else error.cause
    if devices.is_out_of_memory(cause):
        return Status.OOM, cause
    if isinstance(error, LoadError):
        return Status.MODEL_FAIL_TO_LOAD, cause
    return Status.FAIL_TO_RUN if error.compiled else Status.EAGER_FAIL_TO_RUN, cause


def _raised(result: Draft, error: LoadError | CallError, context: WorkerContext) -> Result:
    status, cause = failure_of(error)
    context.log(cause)
    if devices.is_short_of_memory(result.case.device, cause):
        context.note_short_of_device_memory()
    reason = describe(cause)
    if isinstance(cause, SystemExit):
        reason += ". The model's code ended its process, and the log has what it printed"
    if status is Status.OOM:
        reason = f"ran out of memory while {context.phase}: {reason}"
    elif isinstance(error, edges.EdgeError):
        result.edge, reason = error.edge, f"with {error.edge}: {reason}"
    elif isinstance(error, CallError):
        reason = f"{'a repeated call' if result.calls_checked else f'call {error.index + 1}'}: {reason}"
    return result.ended(status, reason)


def _float64_seconds(runner: Runner, context: WorkerContext) -> float:
    """Of one call, on a device that is slow at float64. Otherwise 0."""
    if 0 < context.float64_flops < SLOW_FLOAT64 and Hook.FLOPS not in context.broken:
        with contextlib.suppress(CallError):
            work = flops.Tally().work(runner)
            return work.flops / context.float64_flops if work else 0.0
    return 0.0


def _notes_before_compiling(case: Case, eager: trace.EagerRun) -> Iterator[str]:
    if (own := " and ".join(sorted(eager.own_backends))) and not case.is_script:
        if case.as_written and not case.regions:
            yield f"it arrives compiled with {own}, and was checked as written. --backend replaces that"
        else:
            yield f"it arrives compiled with {own}, which {case.backend} replaced"
    if eager.drew_random_numbers and case.ddp:
        yield "draws random numbers, so it was compiled to use eager's generator"


def _notes_on_second_check(operators: tuple[str, ...], has_own_draws: bool) -> Iterator[str]:
    if operators:
        yield f"it runs with TF32 for {' and '.join(operators)}, and was checked with and without"
    if has_own_draws:
        yield "it draws random numbers, so values were checked on a second compile, with eager's generator"
