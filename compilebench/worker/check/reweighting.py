"""A second look at gradients that tipped ReLUs have made too noisy to show a fault.

In a deep, freshly initialised network, rounding alone tips enough ReLUs to move every gradient by several
percent. With the biases of its norms raised, next to none is near its kink. Weights are inputs of a
compiled training step, so the same program runs on these.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from compilebench.worker import internals
from compilebench.worker.check.runner import CallError, Lanes
from compilebench.worker.check.stages import Checker, Fits, Verdict
from compilebench.worker.compile.compilation import Compilation
from compilebench.worker.shared_files import SharedFiles
from compilebench.worker.state.rewind import rewinding
from compilebench.worker.state.snapshot import Observation, Role
from compilebench.worker.state.tensors import Copier
from compilebench.worker.state.walk import walk

BLUNT = 0.01  # the sensitivity beyond which a second look is taken
SHIFT = 4  # standard deviations
CAUTION = 10  # on the limit, since these are not weights that anyone chose
CALLS = 3  # at most
FAILURES = 2  # are needed: a ReLU that still tips does so on one call


class _CalmLanes(Lanes):
    def _call(self, *args: Any) -> Observation:
        """Without its ReLU, a bias has a gradient that cancels to nothing, so vectors are left out."""
        return {
            key: seen
            for key, seen in super()._call(*args).items()
            if key.role in (Role.OUTPUT, Role.INPUT)
            or (key.role is Role.GRADIENT and seen.values is not None and seen.values.dim() > 1)
        }


def look_again(lanes: Lanes, verdict: Verdict, compilation: Compilation, fits: Fits) -> Verdict | None:
    """The verdict on the calmed model, if that is a failure."""
    model = lanes.workload.model
    norms = [
        item
        for _, item in walk(model)
        if isinstance(item, internals.BatchNorm | nn.GroupNorm) and item.bias is not None
    ]
    if not norms or (verdict.sensitivity or 0) < BLUNT or lanes.precision != torch.float32:
        return None
    failures = []
    with rewinding([norm.bias for norm in norms], Copier()):
        for norm in norms:
            norm.bias.detach().add_(SHIFT * norm.weight.detach().abs())
        for number, call in enumerate(lanes.workload.calls[:CALLS], 1):
            alone = replace(lanes.workload, calls=(call,), varied=True)
            try:
                checker = Checker(partial(_CalmLanes, lanes.case.static, alone, None), SharedFiles())
            except CallError:  # eager refuses these weights
                return None
            checker.establish(fits)
            checker.baseline.limit *= CAUTION
            trace = checker.lanes.compiled(compilation)
            found = checker.verdict(trace, f"call {number} with the norms' biases raised")
            if found.wrong:
                wrong = found.wrong.model_copy(update={"reweighted": True})
                failures.append(replace(found, wrong=wrong, notes=verdict.notes))
                if len(failures) == FAILURES:
                    return failures[0]
            # A look that a tipped ReLU has blunted too clears nothing.
            elif (found.sensitivity or 0) < BLUNT or number - len(failures) > CALLS - FAILURES:
                break
    return None
