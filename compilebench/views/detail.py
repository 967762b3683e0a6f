"""Everything recorded about one case, or about the environment, as labelled lines."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from compilebench.records import torch_source
from compilebench.records.environment import Environment
from compilebench.records.protocol import COMPILER_TRACE
from compilebench.records.result import Result
from compilebench.records.script import ScriptRun
from compilebench.runs.folder import Run
from compilebench.runs.repro import repro
from compilebench.views.terminal import compile_text, machine_line, overhead_text, steps_text, torch_line
from compilebench.views.triage_findings import Triaged


def environment_lines(environment: Environment) -> Iterator[str]:
    yield torch_line(environment)
    yield machine_line(environment)
    yield f"compiler: {environment.compiler or 'none found'}"
    if environment.accelerator:
        yield f"driver: {environment.driver or 'unknown'}; TF32: {', '.join(environment.tf32) or 'off'}"
    versions = {
        "compilebench": environment.compilebench,
        "Python": environment.python,
        **environment.libraries,
    }
    yield ", ".join(f"{name} {version}" for name, version in versions.items())
    yield from (f"{name}={value}" for name, value in environment.variables.items())


def environment_diff(before: Environment, after: Environment) -> list[str]:
    """The lines of a diff, in which `!` marks torch's Python source."""
    then, now = list(environment_lines(before)), list(environment_lines(after))
    gone = [f"- {line}" for line in then if line not in now]
    old, new = before.torch_source, after.torch_source
    edits = torch_source.changes(old, new) if old != new else []
    if bool(old) != bool(new):
        edits = ["only one of the two runs recorded torch's Python source, so an edit to it would not show"]
    return [*gone, *(f"+ {line}" for line in now if line not in then), *(f"! {line}" for line in edits)]


def case_lines(result: Result, run: Run, found: Triaged | None = None) -> Iterator[str]:
    yield result.case.id
    facts = (*labelled_facts(result, run), *(found.facts(result.case.id) if found else ()))
    yield from (f"  {name:<13}{text}" for name, text in facts)


def labelled_facts(result: Result, run: Run) -> Iterator[tuple[str, str]]:
    case = result.case
    yield "status", str(result)
    yield from (("note", note) for note in result.notes)
    batch = result.batch_size or case.batch_size
    sizes = [
        batch and f"batch {batch}",
        f"{case.threads} threads",
        result.params and f"{result.params:,} parameters",
    ]
    yield "size", ", ".join(size for size in sizes if size)
    if result.error_ratio is not None:
        yield (
            "error ratio",
            f"{result.error_ratio:.3g} against {result.reference}, over {result.calls_checked} calls",
        )
    if result.sensitivity is not None:
        yield "sensitivity", f"{result.sensitivity:.1e}"
    if result.decided_by:
        yield "decided by", result.decided_by
    if result.timing:
        speedup, pairs = result.timing.speedup, len(result.timing.eager_s)
        yield "speedup", f"{speedup.value:.3f}x (95%: {speedup.low:.3f} to {speedup.high:.3f}, {pairs} pairs)"
        for side, seconds in (("eager", speedup.eager_s), ("compiled", speedup.compiled_s)):
            counts = {
                "items": batch,
                "tokens": result.tokens,
                "GFLOP": result.work and result.work.flops / 1e9,
            }
            rates = (f"{count / seconds:,.1f} {what}/s" for what, count in counts.items() if count)
            yield side, ", ".join([f"{seconds * 1e3:.4g} ms", *rates])
        yield "slowest rank" if case.ddp else "spread", steps_text(result.timing)
        if result.is_overhead:
            yield "overhead", overhead_text(speedup)
    if result.payback_calls:
        yield "pays back", f"after {result.payback_calls:,} calls"
    if result.script:
        yield from _script_facts(result.script)
    if work := result.work:
        yield "work", f"{work.flops / 1e9:.4g} GFLOP a step"
        yield from (("", f"{flops / work.flops:6.1%}  {name}") for name, flops in work.by_module.items())
    if result.offloaded is not None:
        yield "offloaded", f"{result.offloaded:.1%} of the work did not run as eager's kernels"
    if executed := result.operators:
        yield "operators", f"{len(executed.names)} in an eager step"
        for name, seen in (("forward", executed.forward), ("backward", executed.backward)):
            yield from [("", f"{name}: {' '.join(seen)}")] * bool(seen)
    if memory := result.memory:
        yield (
            "peak memory",
            f"eager {memory.eager_bytes / 1e6:,.1f} MB, compiled {memory.compiled_bytes / 1e6:,.1f} MB",
        )
    if time := result.compile_time:
        yield "compile", compile_text(time)
        yield from (
            (f"  {name}", f"{c.wall_s:.1f} s wall, {c.cpu_s:.1f} s CPU") for name, c in time.phases.items()
        )
    if result.warm_compile_time:
        yield "warm start", compile_text(result.warm_compile_time.model_copy(update={"cache": "keep"}))
    if result.batched:
        yield "build", "C++ kernels were built together"
    for side, operators in (result.top_operators or {}).items():
        yield f"{side} ops", f"{run.traces(case)}.{side}.json"
        yield from (("", f"{seconds * 1e3:9.3f} ms  {name}") for name, seconds in operators.items())
    if capture := result.capture:
        yield (
            "graphs",
            f"{capture.graphs}, with {capture.graph_breaks} graph breaks and {capture.recompiles} recompiles",
        )
        yield from (("  break", f"{count} x {reason}") for reason, count in capture.break_reasons.items())
        yield from (("  at", site) for site in capture.break_sites)
        yield from (("  recompile", guard) for guard in capture.failed_guards)
        yield from (("  eager", frame) for frame in capture.eager_frames)
    if (trace := Path(f"{run.traces(case)}{COMPILER_TRACE}")).exists():
        yield "trace", shlex.join(["tlparse", str(trace)])
    if result.code_digest:
        kernels = "" if result.kernels is None else f", {result.kernels} kernels"
        yield "code", f"{run.code(case)} ({result.code_digest}{kernels})"
    if run.log(case).exists():
        yield "log", str(run.log(case))
    yield "repro", repro(case, run.manifest)


def _script_facts(script: ScriptRun) -> Iterator[tuple[str, str]]:
    yield "script", f"followed for {script.steps} {'steps' if script.mode == 'training' else 'calls'}"
    if script.drift_ratio is not None:
        yield "  drift", f"at most {script.drift_ratio:.2g} times eager's own under rounding"
    for side, losses in (("eager", script.eager_losses), ("compiled", script.compiled_losses)):
        if losses:
            yield f"  {side}", f"loss {losses[0]:.6g} at first, and {losses[-1]:.6g} at step {len(losses)}"
    if script.outside_share is not None:
        yield "  outside", f"{script.outside_share:.0%} of an eager step is outside the model"
