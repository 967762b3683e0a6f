"""One case from start to finish: build, run eagerly, find the reference, compile, check, time."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from pydantic import ConfigDict

from compilebench.records.case import Case
from compilebench.records.hooks import Hook, loss
from compilebench.records.protocol import COMPILER_TRACE
from compilebench.records.result import Result, Skip, Status
from compilebench.text import describe, one_line
from compilebench.worker import devices, tf32
from compilebench.worker.check import calls, trace
from compilebench.worker.check.fingerprint import fingerprint
from compilebench.worker.check.judge import Verdict
from compilebench.worker.check.policy import POLICY, Policy
from compilebench.worker.check.reweighting import reweighted_failure
from compilebench.worker.check.runner import CallError, Runner, RunOptions, first_eager_run
from compilebench.worker.check.stages import Evidence, check
from compilebench.worker.check.tolerances import Tolerances
from compilebench.worker.check.without_tf32 import checked_without_tf32
from compilebench.worker.compile.backends import Backend
from compilebench.worker.compile.compilation import Compilation
from compilebench.worker.context import WorkerContext
from compilebench.worker.ddp.bench import RankBench
from compilebench.worker.ddp.runner import RankRunner
from compilebench.worker.internals import debugging, dynamo
from compilebench.worker.perf import flops
from compilebench.worker.perf.bench import Bench, UntimeableError
from compilebench.worker.state import inputs
from compilebench.worker.state.rewind import can_rewind
from compilebench.worker.state.snapshot import Role
from compilebench.worker.state.tensors import Copier
from compilebench.worker.state.workload import SkipError, Workload

SLOWER = 0.9  # a case whose speedup is surely below this gets a trace of the compiler
SLOW_FLOAT64 = 5e12  # FLOPs a second, under which the time of a float64 reference is estimated first
FIRST_CALL = RunOptions(calls=1)


@dataclass(frozen=True)
class MeasureOptions:
    """How to judge a case, and what to find out beyond the verdict."""

    flops: bool = True
    compile_time: bool = False
    speed: bool = False
    fewest_pairs: int | None = None
    profiles: bool = False
    policy: Policy = POLICY
    traces: Path | None = None  # how the names of the profiles, and of the compiler's trace, begin


class LoadError(Exception):
    """Building the model raised the exception that is this one's cause."""

    @classmethod
    def of(cls, cause: BaseException) -> "LoadError":
        error = cls()
        error.__cause__ = cause
        return error


class Draft(Result):
    """A result that is filled in as the case goes on, so that one which ends early keeps what it has."""

    model_config = ConfigDict(frozen=False)

    def note(self, *notes: str) -> None:
        self.notes = tuple(dict.fromkeys([*self.notes, *map(one_line, notes)]))

    def note_loss(self, hooks: frozenset[Hook] | set[Hook]) -> None:
        self.note(*(loss({hook}) for hook in Hook if hook in hooks))

    def ended(self, status: Status, reason: str = "") -> Result:
        return Result(**{**dict(self), "status": status, "reason": one_line(reason)})

    def judged(self, verdict: Verdict, evidence: Evidence, call_name: str = "") -> Result:
        self.error_ratio = max(self.error_ratio or 0.0, verdict.error_ratio)
        self.sensitivity = verdict.sensitivity.smallest_error
        self.wrong = self.wrong or verdict.mismatch
        self.decided_by = self.decided_by or evidence.stages[-1]
        self.note(*evidence.notes, *verdict.notes())
        return self.ended(verdict.status, verdict.reason(call_name))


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
        context.enter("loading the model")
        workload = stack.enter_context(loaded(case, build, built))
        if isinstance(workload.model, torch.jit.ScriptModule):
            why = "it is a TorchScript module, which torch.compile cannot look into"
            return result.ended(Status.NOT_COMPILED, f"{why}. Return the module that it was made from")
        result.batch_size = workload.batch_size or case.batch_size or inputs.batch_size(workload.calls[0])
        result.tokens, result.is_overhead = workload.tokens, workload.is_overhead
        result.note(*workload.notes)

        context.enter("running eagerly")
        rebuild = None if can_rewind((workload.model, workload.calls)) else partial(loaded, case, build)
        # What is timed is compiled with torch's defaults. A verdict alone has no use for TF32.
        allowed = tf32.operators(case.device, case.tf32) if options.compile_time or case.tf32 else ()
        runner = (RankRunner if case.ddp else Runner)(
            case, workload, rebuild, policy=options.policy, tf32=allowed
        )
        runner, eager, notes = first_eager_run(runner)
        has_tf32 = eager.precision == torch.float32 and runner.uses_tf32()
        result.tf32 = allowed if has_tf32 else ()
        result.params = workload.parameter_count()
        result.dtype = case.dtype if calls.autocast_dtype(case) else str(runner.dtype).removeprefix("torch.")

        context.enter("computing the reference")
        tally = flops.Tally() if options.flops and Hook.FLOPS not in context.broken else None
        watch = tally.watching if tally and not case.training else contextlib.nullcontext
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

        compilation = Compilation.of(case, backend, context.clock, context.broken, bool(eager.own_backends))
        changed_state = sorted(key.name for _, key in eager.changed_places() if key.role is Role.STATE)
        if compilation.is_ahead_of_time and changed_state:
            why = "AOTInductor's copy of that cannot be read or reset"
            raise SkipError(f"the model changes {changed_state[0]}, and {why}", Skip.NOT_APPLICABLE)
        result.as_written = case.as_written and bool(eager.own_backends)
        result.eager_rng = eager.drew_random_numbers
        result.note(*_notes_before_compiling(case, eager))
        stack.enter_context(compilation.begun(eager.drew_random_numbers))
        context.start_compiling(result.ended(Status.CRASH))
        compiled = runner.record(eager, compilation=compilation)

        context.enter("checking")
        result.capture = compilation.capture()
        if not compilation.graph_runs:
            return result.ended(Status.NOT_COMPILED, compilation.why_no_graph())
        result.compile_time = compilation.cost() if options.compile_time else None
        result.note(*compilation.notes())
        used = {Hook.COUNTERS: True, Hook.PHASES: options.compile_time, Hook.FLOPS: options.flops}
        result.note_loss({hook for hook in compilation.broken if used.get(hook)})
        evidence, verdict = check(evidence, compiled)
        result.calls_checked = len(compiled)
        result.compiled_digest = trace.digest(compiled, runner.changed(compiled, eager.step))
        del compiled
        if verdict.wrong:
            return result.judged(verdict, evidence)

        # The figures go into a copy, which is reported only if the program is still right after timing.
        measured = result.model_copy()
        if (verdict.status is Status.PASS or has_tf32) and (options.speed or options.profiles):
            _measure(measured, evidence, compilation, options, context)

        context.enter("checking again")
        evidence, again = check(evidence, runner.record(eager, FIRST_CALL, compilation))
        if again.wrong or (again.status is not Status.PASS and not has_tf32):
            result.wrong = again.mismatch and again.mismatch.model_copy(update={"call": result.calls_checked})
            result.calls_checked, result.error_ratio = result.calls_checked + 1, verdict.error_ratio
            return result.judged(again, evidence, "call 1 repeated at the end")
        timed, last_ratio = evidence, again.error_ratio
        if has_tf32:
            context.enter("checking without TF32")
            result.tf32 = ()
            evidence, verdict = checked_without_tf32(timed, compilation)
            last_ratio, measured.reference = 0.0, evidence.reference
            measured.fingerprint = result.fingerprint = fingerprint(evidence.eager, evidence.tolerances)
            if verdict.status is not Status.PASS:
                return result.judged(verdict, evidence)
            measured.note(f"it runs with TF32 for {' and '.join(allowed)}, and was checked with and without")
        if failure := reweighted_failure(evidence, verdict, compilation):
            number, worse = failure
            result.wrong = worse.mismatch and worse.mismatch.model_copy(update={"reweighted": True})
            result.decided_by = "raised biases"
            return result.judged(worse, evidence, f"call {number} with the norms' biases raised")

        measured.calls_checked, measured.error_ratio = result.calls_checked + 1, last_ratio
        _trace_compiler(measured, timed, compilation, options, context)
        return measured.judged(verdict, evidence)
    except SkipError as skip:
        result.skip = skip.kind
        return result.ended(Status.SKIPPED, str(skip))
    except (LoadError, CallError) as error:
        return _raised(result, error, context)
    except torch.OutOfMemoryError as error:  # in copying weights or inputs
        return _raised(result, LoadError.of(error), context)
    finally:
        stack.close()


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
    if own := " and ".join(sorted(eager.own_backends)):
        if case.as_written:
            yield f"it arrives compiled with {own}, and was checked as written. --backend replaces that"
        else:
            yield f"it arrives compiled with {own}, which {case.backend} replaced"
    if eager.drew_random_numbers:
        yield "draws random numbers, so it was compiled to use eager's generator"


def _measure(
    result: Draft,
    evidence: Evidence,
    compilation: Compilation,
    options: MeasureOptions,
    context: WorkerContext,
) -> None:
    runner = evidence.runner
    with runner.open(Copier(), compiled=True) as workload:
        bench = (RankBench if runner.case.ddp else Bench)(runner, evidence.eager, workload, compilation)
        timing, memory, operators = None, None, None
        try:
            if options.speed:
                context.enter("timing")
                with context.alone():
                    timing = bench.time(options.fewest_pairs)
                context.enter("measuring memory")
                memory = bench.memory()
            if options.profiles and options.traces:
                context.enter("profiling")
                with context.alone():
                    operators = bench.profile(options.traces)
        except UntimeableError as error:
            evidence.is_short_of_memory(error.__cause__ or error)
            result.note(f"no speedup, because {error}")
            return
    result.timing, result.memory, result.top_operators = timing, memory, operators
    if timing and not memory:
        result.note_loss({Hook.ALLOCATIONS})
    if timing and timing.speedup.noisy:
        result.note(f"noisy timing: the speedup is uncertain by {timing.speedup.uncertainty:.0%}")


def _trace_compiler(
    result: Draft,
    evidence: Evidence,
    compilation: Compilation,
    options: MeasureOptions,
    context: WorkerContext,
) -> None:
    """Compile a slow model again for tlparse. Tracing the first compile would have lengthened it."""
    breaks, recompiles = (
        (result.capture.graph_breaks, result.capture.recompiles) if result.capture else (0, 0)
    )
    is_slow = result.timing and (breaks or recompiles or result.timing.speedup.high < SLOWER)
    if not (is_slow or options.profiles) or not options.traces or result.case.ddp:
        return
    if Hook.TRACE in context.broken:
        result.note_loss({Hook.TRACE})
        return
    context.enter("tracing the compiler")
    dynamo.reset()
    with debugging.tracing(Path(f"{options.traces}{COMPILER_TRACE}")), contextlib.suppress(CallError):
        evidence.runner.record(evidence.eager, RunOptions() if recompiles else FIRST_CALL, compilation)
