"""Runs a program that has been checked once on other inputs or weights."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from compilebench.worker.check.judge import Verdict
from compilebench.worker.check.runner import CallError, Runner
from compilebench.worker.check.trace import EagerRun, Trace
from compilebench.worker.compile.compilation import Compilation


def record_compiled(runner: Runner, eager: EagerRun, compilation: Compilation) -> Trace:
    """Past its limit on recompiles Dynamo runs a call eagerly, which would pass. It then starts afresh."""
    expected = compilation.graph_runs + compilation.fewest_graph_runs * len(eager.trace)
    trace = runner.record(eager, compilation=compilation)
    if compilation.graph_runs >= expected:
        return trace
    compilation.forget()
    return runner.record(eager, compilation=compilation)


def on_either_draws(verdict: Verdict, runner: Runner, judged: Callable[[Runner], Verdict]) -> Verdict:
    """`verdict`, unless it is wrong only for the order in which tensors were filled with random numbers."""
    if verdict.wrong and verdict.eager.drew_random_numbers and not runner.draws_row_major:
        with contextlib.suppress(CallError):
            other = judged(replace(runner, draws_row_major=True))
            return verdict if other.wrong else other
    return verdict
