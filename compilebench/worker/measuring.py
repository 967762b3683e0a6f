"""What is found out about a compiled program beyond its verdict: speed, memory, profiles and a trace."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from compilebench.records.hooks import Hook
from compilebench.records.protocol import COMPILER_TRACE, MEASURING_MEMORY, TIMING
from compilebench.worker.check.policy import POLICY, Policy
from compilebench.worker.check.runner import CallError, RunOptions
from compilebench.worker.check.stages import Evidence
from compilebench.worker.compile.compilation import Compilation
from compilebench.worker.context import WorkerContext
from compilebench.worker.ddp.bench import RankBench
from compilebench.worker.draft import Draft
from compilebench.worker.internals import debugging, dynamo
from compilebench.worker.perf.bench import Bench, UntimeableError
from compilebench.worker.state.tensors import Copier

SLOWER = 0.9  # a case whose speedup is surely below this gets a trace of the compiler


@dataclass(frozen=True)
class MeasureOptions:
    """How to judge a case, and what to find out beyond the verdict."""

    flops: bool = True
    operators: bool = False  # which ones it has, and how much of their work is offloaded
    compile_time: bool = False
    only_compiles: bool = False  # and gives no verdict
    speed: bool = False
    fewest_pairs: int | None = None
    profiles: bool = False
    policy: Policy = POLICY
    traces: Path | None = None  # how the names of the profiles, and of the compiler's trace, begin


def measure(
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
                context.enter(TIMING.name)
                with context.alone():
                    timing = bench.time(options.fewest_pairs)
                context.enter(MEASURING_MEMORY.name)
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
    result.note(*timing.notes if timing else ())


def trace_compiler(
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
        evidence.runner.record(evidence.eager, RunOptions(calls=None if recompiles else 1), compilation)
