"""The verdict on a program whose own results cannot be held to eager's closely enough.

TF32's noise would hide any fault under about 0.5%, and a compiler's random numbers are not eager's. Such a
program is timed as it is, and then checked without either.
"""

from dataclasses import replace

from compilebench.worker import internals
from compilebench.worker.check.judge import Verdict, judge
from compilebench.worker.check.runner import CallError
from compilebench.worker.check.stages import Evidence, check, gathered
from compilebench.worker.compile.compilation import Compilation


def checked_exactly(
    first: Evidence, compilation: Compilation, has_tf32: bool, must_recompile: bool
) -> tuple[Evidence, Verdict]:
    evidence = gathered(first, replace(first.runner, tf32=())) if has_tf32 else first
    # A library's kernels read TF32's switch at each call. CUDA graphs and Triton's templates build it in.
    if not must_recompile and not internals.cuda_graphs_in_use():
        evidence, verdict = _checked(evidence, compilation)
        if not verdict.wrong:
            return evidence, verdict
    compilation.forget()
    evidence, verdict = _checked(evidence, compilation)
    is_random = evidence.eager.drew_random_numbers and not evidence.runner.case.ddp
    return (verdict.wrong and is_random and _on_the_same_draws(evidence, compilation)) or (evidence, verdict)


def _on_the_same_draws(evidence: Evidence, compilation: Compilation) -> tuple[Evidence, Verdict] | None:
    """A verdict that is not wrong, if the order in which tensors were filled is all that was."""
    runner, eager = evidence.runner, evidence.eager
    if not judge(runner.record(eager, compilation=compilation), eager, evidence.tolerances).wrong:
        return None  # the fault does not repeat, so another run's pass would prove nothing
    try:
        other = gathered(evidence, replace(runner, draws_row_major=True))
        graph_runs = compilation.graph_runs
        other, verdict = _checked(other, compilation)
    except CallError:
        return None
    return None if verdict.wrong or compilation.graph_runs == graph_runs else (other, verdict)


def _checked(evidence: Evidence, compilation: Compilation) -> tuple[Evidence, Verdict]:
    return check(evidence, evidence.runner.record(evidence.eager, compilation=compilation))
