"""Checks the compiled program again on a second set of weights, chosen so that a fault shows.

Weights are inputs of the program. A new model's switch whole branches off, and ReLUs bury gradients in noise.
"""

import contextlib
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import nn

from compilebench.records.result import SecondWeights
from compilebench.worker import internals
from compilebench.worker.check.arithmetic import FLOATS
from compilebench.worker.check.calls import autocasting
from compilebench.worker.check.finding import FaultError
from compilebench.worker.check.influence import unseen_layers, unseen_parameters
from compilebench.worker.check.judge import Verdict, first_few, judge
from compilebench.worker.check.kinks import keep_clear_of_kinks
from compilebench.worker.check.policy import HALF
from compilebench.worker.check.runner import CallError, Runner
from compilebench.worker.check.sensitivity import Sensitivity
from compilebench.worker.check.stages import Evidence, check
from compilebench.worker.check.tolerances import like
from compilebench.worker.check.trace import EagerRun, Trace
from compilebench.worker.compile.compilation import Compilation
from compilebench.worker.state import inputs, snapshot
from compilebench.worker.state.conditioning import condition_modules
from compilebench.worker.state.snapshot import Key, Role
from compilebench.worker.state.tensors import Copier, is_plain
from compilebench.worker.state.walk import tensors_in
from compilebench.worker.state.workload import Workload

CHECK = "second set of weights"
FACTORS = (0.9, 0.97)  # every parameter is scaled by one in this range, so that none keeps its values
MOST_TRIES = 3  # for two failures, where a tie that jitter missed could explain one
KEEPS_WEIGHTS = "it keeps the weights that it was compiled with. If it is meant to, pass --constant-weights"
Note = Callable[[str], None]


def check_second_weights(first: Evidence, verdict: Verdict, compilation: Compilation, note: Note) -> Verdict:
    """`verdict`, with the sensitivity of both sets. Raises if the program is wrong on the second."""
    runner, seen = first.runner, verdict.sensitivity
    is_kinked = first.eager.has_kinks and (seen.smallest_error or 1) >= runner.policy.kinked_sensitivity
    is_kinked |= first.eager.has_kinks and bool(seen.why_inconclusive)
    # A suite's weights are conditioned already, so all that is left to show is that new ones are read.
    is_settled = (
        runner.workload.varied and not runner.workload.is_part and not is_kinked and not seen.why_inconclusive
    )
    is_constant = compilation.has_constant_weights or runner.case.constant_weights or runner.case.freezing
    if runner.case.ddp or (is_settled and (is_constant or first.eager.step)) or not _parameters(runner.given):
        return verdict
    if not first.fits(3 * runner.weight_bytes, 1):
        note("not checked on a second set of weights, which does not fit in memory")
        return verdict

    failures: list[FaultError] = []
    for call in range(min(MOST_TRIES, len(first.eager.trace))):
        recipe = SecondWeights(call=call, is_conditioned=not is_settled, avoids_kinks=is_kinked)
        other = with_second_weights(runner, recipe, count=2 if seen.why_inconclusive else 1)
        if not call and not is_settled and not _shows_more(first, other, seen, is_constant, note):
            return verdict
        try:
            eager = other.record_eager()
        except CallError as error:
            first.is_short_of_memory(error)
            note(f"not checked on a second set of weights: eager raised {error}")
            return verdict
        if is_constant:
            compilation.forget()
        compiled = other.record(eager, compilation=compilation)
        if not is_kinked and not seen.why_inconclusive and _is_as_close(compiled, eager, first):
            return verdict
        found = _judged(first.about(other, eager), compiled, is_kinked)
        if found.wrong:
            failing = call + found.wrong[0].call
            name = f"call {failing + 1} on a second set of weights"
            failures.append(FaultError.of(found, CHECK, name, reweighted=True, call=failing, weights=recipe))
            if not is_kinked or len(failures) > 1:
                if (
                    not call
                    and not is_constant
                    and not first.eager.step
                    and not _outputs_differ(compiled[:1], first)
                ):
                    note(KEEPS_WEIGHTS)
                raise failures[0]
        elif not failures:
            return replace(verdict, overall_sensitivity=seen.with_other_weights(found.sensitivity))
    return verdict


def with_second_weights(runner: Runner, recipe: SecondWeights, count: int) -> Runner:
    """A runner of `count` calls from the recipe's on."""
    call, conditions = recipe.call, recipe.is_conditioned
    policy = replace(runner.policy, limit=runner.policy.second_weights_limit)
    other = replace(runner, policy=policy, choose=lambda workload: (workload.calls * 2)[call : call + count])
    with other.stance(compiled=False), other.open(Copier(), compiled=False) as workload:
        state, parameters = snapshot.find_state(workload.model), _parameters(workload)
        modules = [item for item in state.values() if isinstance(item, nn.Module)]
        norms = (module for module in modules if isinstance(module, internals.BatchNorm) and conditions)
        changed = {
            id(each) for each in (*parameters, *(each for norm in norms for each in norm.buffers(False)))
        }

        def run() -> object:
            args, kwargs = inputs.copied(workload.calls[0], workload)
            with autocasting(runner.case, cache=False):
                return workload.model(*args, **kwargs)

        for parameter in parameters:
            parameter.detach().mul_(float(torch.empty((), device="cpu").uniform_(*FACTORS)))
        # Whatever is calibrated by the time that the model raises is better than nothing.
        with contextlib.suppress(Exception):
            if conditions:
                condition_modules(modules, run)
            if recipe.avoids_kinks:
                keep_clear_of_kinks(run)
        weights = {
            key: item.detach().requires_grad_(item.requires_grad)
            for key, item in state.items()
            if id(item) in changed
        }
    return replace(other, weights=weights)


def _parameters(workload: Workload) -> list[torch.Tensor]:
    """Those that can be set. A model with lazy ones is built again for each run, and has none."""
    found = [each for each in tensors_in(workload.model) if isinstance(each, nn.Parameter)]
    if any(map(nn.parameter.is_lazy, found)):
        return []
    return [
        each
        for each in found
        if each.dtype in FLOATS and is_plain(each) and not internals.has_overlapping_elements(each)
    ]


def _shows_more(first: Evidence, other: Runner, seen: Sensitivity, is_constant: bool, note: Note) -> bool:
    """Whether the second set is worth a run, or a compile if it needs one. Notes what neither set shows."""
    # In training a layer's own gradient is checked, however little the layer moves the outputs.
    outputs = (error for key, error in seen.errors.items() if key.role is Role.OUTPUT)
    sensitivity = 0.0 if first.eager.step else min(outputs, default=0.0)
    ours = unseen_parameters(other, sensitivity, first.fits)
    if ours is None or not (is_constant or unseen_layers(ours)):
        return True
    if (own := unseen_parameters(first.runner, sensitivity, first.fits)) is None:
        return True
    if layers := unseen_layers({key: is_unseen and own.get(key, True) for key, is_unseen in ours.items()}):
        note(f"layers that reach no output, so that a fault in them would pass: {first_few(layers)}")
    return not is_constant or any(own.get(key) and not is_unseen for key, is_unseen in ours.items())


def _is_as_close(compiled: Trace, eager: EagerRun, first: Evidence) -> bool:
    """True if the first set's noise covers the difference from eager, so that no reference is needed."""
    if first.eager.precision in HALF:
        return False
    found = judge(compiled, eager, like(eager, first.tolerances))
    return not found.wrong and found.error_ratio <= first.tolerances.policy.first_call_ratio


def _outputs_differ(compiled: Trace, first: Evidence) -> bool:
    return any(each.key.role is Role.OUTPUT for each in judge(compiled, first.eager, first.tolerances).wrong)


def _judged(evidence: Evidence, compiled: Trace, is_kinked: bool) -> Verdict:
    evidence, verdict = check(evidence, [])
    if is_kinked:
        # Without its ReLU, a bias before a norm has a gradient that all but cancels, in any order of summing.
        eager, errors = evidence.eager, verdict.sensitivity.errors
        sharp = evidence.runner.policy.kinked_sensitivity

        def is_judged(key: Key) -> bool:
            values = eager.trace[0][key].values if key in eager.trace[0] else None
            if key.role is Role.GRADIENT and values is not None:
                return values.dim() > 1 or errors.get(key, 1) < sharp
            return key.role in (Role.OUTPUT, Role.INPUT, Role.GRADIENT)

        compiled, trace = (
            [{k: v for k, v in call.items() if is_judged(k)} for call in each]
            for each in (compiled, eager.trace)
        )
        changed = [set(filter(is_judged, keys)) for keys in eager.changed]
        evidence = replace(evidence, eager=replace(eager, trace=trace, changed=changed))
    return check(evidence, compiled)[1]
