"""The float32 verdict on a program that was compiled, checked and timed with TF32 on.

TF32's noise would hide any fault under about 0.5%, so the program is checked again without it.
"""

from dataclasses import replace

from compilebench.worker import internals
from compilebench.worker.check.judge import Verdict
from compilebench.worker.check.runner import first_eager_run
from compilebench.worker.check.stages import Evidence, check
from compilebench.worker.check.tolerances import Tolerances
from compilebench.worker.compile.compilation import Compilation


def checked_without_tf32(first: Evidence, compilation: Compilation) -> tuple[Evidence, Verdict]:
    runner, eager, _ = first_eager_run(replace(first.runner, tf32=()))
    start = Evidence(runner, eager, Tolerances(runner.policy), first.fits, first.references)
    evidence, _ = check(replace(start, float64_s=first.float64_s, on_shortage=first.on_shortage), [])
    # A library's kernels follow the switch at each call. CUDA graphs and Triton's templates have it built in.
    if not internals.cuda_graphs_in_use():
        evidence, verdict = check(evidence, runner.record(eager, compilation=compilation))
        if not verdict.wrong:
            return evidence, verdict
    compilation.forget()
    return check(evidence, runner.record(eager, compilation=compilation))
