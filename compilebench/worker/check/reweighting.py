"""Checks a training step again on other weights, if ReLUs have made its gradients too noisy to show a fault.

In a deep, freshly initialised network, rounding alone changes the sign of enough ReLU inputs to move every
gradient by several percent. With the biases of its norms raised, next to none is near zero. Weights are
inputs of a compiled training step, so the same compiled program runs on these.
"""

from dataclasses import replace

import torch
from torch import nn

from compilebench.worker import internals
from compilebench.worker.check.judge import Verdict
from compilebench.worker.check.runner import CallError, Runner, first_eager_run
from compilebench.worker.check.stages import Evidence, check
from compilebench.worker.check.tolerances import Tolerances
from compilebench.worker.compile.compilation import Compilation
from compilebench.worker.shared_files import SharedFiles
from compilebench.worker.state.rewind import rewinding
from compilebench.worker.state.snapshot import Key, Role, Snapshot
from compilebench.worker.state.tensors import Copier
from compilebench.worker.state.walk import walk


def reweighted_failure(
    evidence: Evidence, first: Verdict, compilation: Compilation
) -> tuple[int, Verdict] | None:
    """The number and verdict of a call that fails with raised biases. `first` is on the real weights."""
    policy, case, workload = evidence.tolerances.policy, evidence.runner.case, evidence.runner.workload
    # An export, another rank and a model that is built again for each run all have weights of their own.
    shares_weights = not (case.ddp or compilation.is_export or evidence.runner.rebuild)
    is_float32_training = case.training and evidence.eager.precision == torch.float32
    if not shares_weights or not is_float32_training or not _is_noisy(first):
        return None
    kinds = internals.BatchNorm | nn.GroupNorm
    norms = [item for _, item in walk(workload.model) if isinstance(item, kinds) and item.bias is not None]
    looser = Tolerances(replace(policy, limit=policy.reweighting_limit))
    failures = []
    with rewinding([norm.bias for norm in norms], Copier()):
        for norm in norms:
            norm.bias.detach().add_(policy.reweighting_shift * norm.weight.detach().abs())
        for number, call in enumerate(workload.calls[: policy.reweighting_calls] if norms else (), 1):
            alone = replace(workload, calls=(call,), varied=True)
            try:
                runner, eager, _ = first_eager_run(
                    Runner(case.static, alone, policy=policy, is_judged=_is_judged, tf32=evidence.runner.tf32)
                )
            except CallError:  # eager refuses these weights
                return None
            other, _ = check(Evidence(runner, eager, looser, evidence.fits, SharedFiles()), [])
            _, verdict = check(other, runner.record(eager, compilation=compilation))
            if verdict.wrong:
                failures.append((number, verdict))
                if len(failures) == policy.reweighting_failures:
                    return failures[0]
            elif not _is_noisy(verdict):
                break
            # If a ReLU input changes sign in this run too, the result is too noisy to use, so try the next
            # call, as long as enough are left to fail.
            if len(failures) + policy.reweighting_calls - number < policy.reweighting_failures:
                break
    return None


def _is_noisy(verdict: Verdict) -> bool:
    return (verdict.sensitivity.smallest_error or 0) >= verdict.tolerances.policy.reweighting_sensitivity


def _is_judged(key: Key, snapshot: Snapshot) -> bool:
    """Without its ReLU, a bias has a gradient that cancels to nothing, so vectors are left out."""
    if key.role is Role.GRADIENT:
        return snapshot.values is not None and snapshot.values.dim() > 1
    return key.role in (Role.OUTPUT, Role.INPUT)
