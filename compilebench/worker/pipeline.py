"""One case from start to finish: build, run eagerly, find the reference, compile, check, time."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from compilebench.records import protocol
from compilebench.records.case import Case
from compilebench.records.hooks import Hook, loss
from compilebench.records.protocol import COMPILER_TRACE
from compilebench.records.result import NOT_APPLICABLE, Capture, Result, Status, Timing
from compilebench.text import describe, one_line
from compilebench.worker import devices
from compilebench.worker.check import reweighting
from compilebench.worker.check.calls import autocast_dtype, prepared
from compilebench.worker.check.fingerprint import digest, fingerprint
from compilebench.worker.check.runner import CallError, Lanes
from compilebench.worker.check.stages import Checker, Verdict
from compilebench.worker.compile.backends import Backend
from compilebench.worker.compile.compilation import Compilation
from compilebench.worker.compile.export import Exporter
from compilebench.worker.internals import debugging, dynamo
from compilebench.worker.perf import flops
from compilebench.worker.perf.bench import Bench, UntimeableError
from compilebench.worker.shared_files import SharedFiles
from compilebench.worker.state import inputs
from compilebench.worker.state.rewind import can_rewind
from compilebench.worker.state.snapshot import Role
from compilebench.worker.state.tensors import Copier
from compilebench.worker.state.walk import tensors_in
from compilebench.worker.state.workload import SkipError, Workload

SLOWER = 0.9  # a speedup below this earns a trace of the compiler
SCRIPTED = (
    "it is a TorchScript module, which torch.compile cannot look into. Return the module it was made from"
)


@dataclass(frozen=True)
class MeasureOptions:
    """What to find out beyond the verdict."""

    flops: bool = True
    compile_time: bool = False
    speed: bool = False
    fewest_pairs: int | None = None
    profiles: bool = False
    traces: Path | None = None  # how the names of the profiles, and of the compiler's trace, begin


class WorkerContext:
    """What a case needs from its surroundings. This one is a plain process, with no supervisor."""

    current = protocol.Phase("starting")
    references = SharedFiles()
    broken: frozenset[Hook] = frozenset()

    def phase(self, phase: protocol.Phase) -> None:
        self.current = phase

    def compiling(self, so_far: Result) -> None:
        """`so_far` has what is known of the case, should its process die now."""
        self.phase(protocol.COMPILING)

    def quiet(self) -> AbstractContextManager[None]:
        return contextlib.nullcontext()

    def clock(self) -> float:
        return time.monotonic()

    def fits(self, held: int, multiple: float) -> bool:
        """Whether `held` bytes can be had, and this multiple of the rest of the memory used so far."""
        return True

    def log(self, error: BaseException) -> None:
        logging.getLogger("compilebench").info("the case raised", exc_info=error)


class Pipeline:
    lanes_type = Lanes
    bench_type = Bench

    def __init__(
        self,
        case: Case,
        build: Callable[[], Workload],
        backend: Backend,
        wanted: MeasureOptions,
        host: WorkerContext,
    ):
        self._case = case
        self._build = build
        self._backend = backend
        self._wanted = wanted
        self._host = host
        self._fields: dict[str, Any] = {}
        self._notes: list[str] = []
        self._lost: set[Hook] = set()  # that this case would have used

    def run(self, workload: Workload | None = None) -> Result:
        """`workload` is one that is built already. Then `build` is only called if it cannot be rewound."""
        with contextlib.ExitStack() as stack:
            self._enter("loading the model")
            try:
                workload = stack.enter_context(self._built(workload))
            except SkipError as error:
                return self._result(Status.SKIPPED, str(error))
            except (Exception, SystemExit) as error:
                return self._raised(Status.MODEL_FAIL_TO_LOAD, error)
            if isinstance(workload.model, torch.jit.ScriptModule):
                return self._result(Status.NOT_COMPILED, SCRIPTED)
            rebuild = None if can_rewind((workload.model, workload.calls)) else self._built

            self._enter("running eagerly")
            batch_size = workload.batch_size or self._case.batch_size or inputs.batch_size(workload.calls[0])
            self._fields |= {
                "batch_size": batch_size,
                "tokens": workload.tokens,
                "is_overhead": workload.is_overhead,
            }
            self._notes += workload.notes
            tally = flops.Tally()
            counts = self._wanted.flops and self._can(Hook.FLOPS)
            watches = counts and not self._case.training
            try:
                lanes = partial(self.lanes_type, self._case, workload, rebuild)
                checker = Checker(lanes, self._host.references)
                self._describe(checker)
                self._enter("computing the reference")
                checker.establish(self._host.fits, tally.watching if watches else contextlib.nullcontext)
            except SkipError as error:
                return self._result(Status.SKIPPED, str(error))
            except CallError as error:
                return self._raised(Status.EAGER_FAIL_TO_RUN, error.cause, f"call {error.index + 1}: ")
            self._fields |= {"reference": checker.reference, "fingerprint": fingerprint(checker.baseline)}
            if counts:
                self._count(checker, tally)

            changed = (key for keys in checker.baseline.changed for key in keys if key.role is Role.STATE)
            if (
                isinstance(self._backend, Exporter)
                and self._backend.ahead_of_time
                and (key := min(changed, default=None))
            ):
                why = f"the model changes {key.name}, and AOTInductor's copy of that cannot be read or reset"
                return self._result(Status.SKIPPED, f"{NOT_APPLICABLE}: {why}")

            compilation = checker.lanes.compilation(self._backend, self._host.clock, self._host.broken)
            if own := " and ".join(sorted(checker.lanes.own_backends)):
                self._fields["as_written"] = self._case.as_written
                self._notes.append(
                    f"it arrives compiled with {own}, and was checked as written. --backend replaces that"
                    if self._case.as_written
                    else f"it arrives compiled with {own}, which {self._case.backend} replaced"
                )
            stack.enter_context(compilation.begun(checker.lanes.drew_random_numbers))
            if checker.lanes.drew_random_numbers:
                self._fields["eager_rng"] = True
                self._notes.append("draws random numbers, so it was compiled to use eager's generator")
            return self._check(checker, compilation)

    def _check(self, checker: Checker, compilation: Compilation) -> Result:
        self._host.compiling(self._result(Status.CRASH, ""))
        try:
            trace = checker.lanes.compiled(compilation)
        except CallError as error:
            return self._raised(Status.FAIL_TO_RUN, error.cause, f"call {error.index + 1}: ")
        self._enter("checking")
        capture = self._fields["capture"] = compilation.capture()
        if not compilation.graph_runs:
            return self._result(Status.NOT_COMPILED, compilation.why_no_graph())
        self._notes += _capture_notes(capture, compilation)
        if self._wanted.compile_time:
            self._fields["compile_time"] = compilation.cost()
        self._lost |= compilation.broken & {Hook.COUNTERS, *[Hook.PHASES] * self._wanted.compile_time}

        verdict = checker.verdict(trace)
        self._fields["calls_checked"] = len(trace)
        self._fields["compiled_digest"] = digest(trace, checker.lanes.changed(trace))
        del trace
        if verdict.status is Status.FAIL_ACCURACY:
            return self._judged(verdict)
        try:
            measures = verdict.status is Status.PASS and (self._wanted.speed or self._wanted.profiles)
            measured = self._measure(checker, compilation) if measures else {}
            self._enter("checking again")
            again = checker.verdict(
                checker.lanes.compiled(compilation, calls=1), "call 1 repeated at the end"
            )
            if again.status is Status.PASS and self._may_calm(checker.lanes):
                calm = reweighting.look_again(checker.lanes, verdict, compilation, self._host.fits)
                if calm:
                    return self._judged(calm)
        except CallError as error:
            return self._raised(Status.FAIL_TO_RUN, error.cause, "a repeated call: ")
        if again.wrong:
            again = replace(
                again, wrong=again.wrong.model_copy(update={"call": self._fields["calls_checked"]})
            )
        self._fields["calls_checked"] += 1
        if again.status is Status.PASS:
            self._fields |= measured
            self._trace_compiler(checker.lanes, compilation, capture, measured.get("timing"))
        worse = verdict if again.status is Status.PASS else again
        return self._judged(replace(worse, error_ratio=max(verdict.error_ratio, again.error_ratio)))

    def _may_calm(self, lanes: Lanes) -> bool:
        """An export, or another rank, has weights of its own."""
        is_plain = not self._case.ddp and not isinstance(self._backend, Exporter)
        return self._case.training and is_plain and can_rewind((lanes.workload.model, lanes.workload.calls))

    def _measure(self, checker: Checker, compilation: Compilation) -> dict[str, Any]:
        uses_up_inputs = any(key.role is Role.INPUT for key in checker.baseline.changed[0])
        measured: dict[str, Any] = {}
        with checker.lanes.open(Copier(), compiled=True) as workload:
            bench = self.bench_type(checker.lanes, workload, compilation, uses_up_inputs)
            try:
                if self._wanted.speed:
                    self._enter("timing")
                    with self._host.quiet():
                        measured["timing"] = bench.time(self._wanted.fewest_pairs)
                    self._enter("measuring memory")
                    measured["memory"] = bench.memory()
                    self._lost |= set() if measured["memory"] else {Hook.ALLOCATIONS}
                if self._wanted.profiles and self._wanted.traces:
                    self._enter("profiling")
                    with self._host.quiet():
                        measured["top_operators"] = bench.profile(self._wanted.traces)
            except UntimeableError as error:
                self._notes.append(f"no speedup, because {error}")
                return {}
        if (timing := measured.get("timing")) and timing.speedup.noisy:
            self._notes.append(f"noisy timing: the speedup is uncertain by {timing.speedup.uncertainty:.0%}")
        return measured

    def _trace_compiler(
        self, lanes: Lanes, compilation: Compilation, capture: Capture | None, timing: Timing | None
    ) -> None:
        """Compile a slow model again for tlparse. Tracing the first compile would have lengthened it."""
        breaks, recompiles = capture and capture.graph_breaks, compilation.recompiles
        is_slow = timing and (breaks or recompiles or timing.speedup.high < SLOWER)
        stem = None if self._case.ddp else self._wanted.traces
        if (is_slow or self._wanted.profiles) and stem and self._can(Hook.TRACE):
            self._enter("tracing the compiler")
            dynamo.reset()
            with debugging.tracing(Path(f"{stem}{COMPILER_TRACE}")), contextlib.suppress(CallError):
                lanes.compiled(compilation, calls=None if recompiles else 1)

    def _can(self, hook: Hook) -> bool:
        self._lost |= {hook} & self._host.broken
        return hook not in self._lost

    @contextlib.contextmanager
    def _built(self, workload: Workload | None = None) -> Iterator[Workload]:
        if workload is None:
            devices.seed_everything(self._case.seed)
            workload = self._build()
        with prepared(workload, self._case) as ready:
            yield ready

    def _describe(self, checker: Checker) -> None:
        parameters = [
            t for t in tensors_in(checker.lanes.workload.model) if isinstance(t, torch.nn.Parameter)
        ]
        if not any(map(torch.nn.parameter.is_lazy, parameters)):
            self._fields["params"] = sum(parameter.numel() for parameter in parameters)
        native = str(checker.lanes.dtype).removeprefix("torch.")
        self._fields["dtype"] = self._case.dtype if autocast_dtype(self._case) else native

    def _count(self, checker: Checker, tally: flops.Tally) -> None:
        self._enter("counting FLOPs")
        try:
            self._fields["work"] = checker.once("work", partial(tally.work, checker.lanes))
        except CallError as error:
            self._notes.append(f"no FLOP count, because under torch's counter eager raised {error}")

    def _enter(self, phase: str) -> None:
        self._host.phase(protocol.Phase(phase))

    def _judged(self, verdict: Verdict) -> Result:
        self._fields |= {"error_ratio": verdict.error_ratio, "sensitivity": verdict.sensitivity}
        self._fields["wrong"] = verdict.wrong
        self._notes += verdict.notes
        return self._result(verdict.status, verdict.reason)

    def _raised(self, status: Status, error: BaseException, where: str = "") -> Result:
        self._host.log(error)
        if devices.is_out_of_memory(error):
            return self._result(
                Status.OOM, f"ran out of memory while {self._host.current.name}: {describe(error)}"
            )
        advice = ". The model's code ended its process, and the log has what it printed"
        return self._result(status, where + describe(error) + advice * isinstance(error, SystemExit))

    def _result(self, status: Status, reason: str) -> Result:
        notes = tuple(map(one_line, [*self._notes, *[loss(self._lost)] * bool(self._lost)]))
        return Result(case=self._case, status=status, reason=one_line(reason), notes=notes, **self._fields)


def _capture_notes(capture: Capture | None, compilation: Compilation) -> Iterator[str]:
    if capture and (capture.graph_breaks or capture.fallbacks_to_eager):
        left = f", {capture.fallbacks_to_eager} frames left to eager" if capture.fallbacks_to_eager else ""
        yield f"partly captured: {capture.graph_breaks} graph breaks{left}"
    if compilation.recompiles:
        yield f"recompiled on {compilation.recompiles} of the later calls"
    if capture and capture.hit_recompile_limit:
        yield "hit the recompile limit"
    if compilation.eager_calls:
        yield f"no compiled graph ran on call {', '.join(map(str, compilation.eager_calls))}"
