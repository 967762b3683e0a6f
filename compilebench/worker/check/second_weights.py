"""Checks the compiled program again on a second set of weights, chosen so that a fault shows.

Weights are inputs of the program. A new model's switch whole branches off, and ReLUs bury gradients in noise.
"""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import nn

from compilebench.records.result import SecondWeights
from compilebench.worker import internals
from compilebench.worker.check.arithmetic import FLOATS
from compilebench.worker.check.calls import autocasting
from compilebench.worker.check.finding import FaultError
from compilebench.worker.check.influence import blind_spots, influence
from compilebench.worker.check.judge import Verdict, judge
from compilebench.worker.check.kinks import keep_clear_of_kinks
from compilebench.worker.check.later_runs import on_either_draws, record_compiled
from compilebench.worker.check.policy import HALF
from compilebench.worker.check.runner import CallError, Runner
from compilebench.worker.check.sensitivity import Sensitivity
from compilebench.worker.check.stages import Evidence, check, gathered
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
MOST_TRIES = 3
KEEPS_WEIGHTS = "it keeps the weights that it was compiled with. If it is meant to, pass --constant-weights"
Note = Callable[[str], None]


CONDITIONED = SecondWeights(call=0, is_conditioned=True, avoids_kinks=False)
SCALED = SecondWeights(call=0, is_conditioned=False, avoids_kinks=False)


def check_second_weights(first: Evidence, verdict: Verdict, compilation: Compilation, note: Note) -> Verdict:
    """`verdict`, with the sensitivity of both sets. Raises if the program is wrong on the second."""
    runner, seen = first.runner, verdict.sensitivity
    if runner.case.ddp or not (parameters := _parameters(runner.given)):
        return verdict
    if obstacle := _obstacle(first, parameters):
        note(f"not checked on a second set of weights, {obstacle}")
        return verdict
    is_noisy = (seen.smallest_error or 1) >= runner.policy.kinked_sensitivity or bool(seen.why_inconclusive)
    is_kinked, is_constant = first.eager.has_kinks and is_noisy, _is_constant(first, compilation)
    trial = _Trial(
        first, compilation, is_constant, needs_sensitivity=is_kinked or bool(seen.why_inconclusive)
    )
    found: list[Sensitivity | None] = []
    try:
        if _is_conditioned(runner) and not seen.why_inconclusive:
            # All that is left to show is that new weights are read, which a training step has done already.
            if not is_constant and not first.eager.step:
                found.append(trial.run(SCALED, with_second_weights(runner, SCALED, 1), note))
        else:
            other = with_second_weights(runner, CONDITIONED, len(first.eager.trace))
            is_worth_it = _shows_more(first, other, seen, is_constant, note)
            # Weights that avoid kinks serve one call, and show all that these would on calls like it.
            if is_worth_it and (not is_kinked or _calls_differ(first.eager)):
                found.append(trial.run(CONDITIONED, other, note))
            del other
        if is_kinked:
            found.append(trial.run_clear_of_kinks(2 if seen.why_inconclusive else 1, note))
    except CallError as error:
        if error.compiled:
            raise
        first.is_short_of_memory(error)
        note(f"not checked on a second set of weights: eager raised {error}")
    for each in filter(None, found):
        seen = seen.with_other_weights(each)
    return replace(verdict, overall_sensitivity=seen)


def conditioned_evidence(first: Evidence, compilation: Compilation) -> Evidence | None:
    """About the first call on conditioned weights, if they may show more and the program can take them."""
    runner, parameters = first.runner, _parameters(first.runner.given)
    if (
        not parameters
        or _obstacle(first, parameters)
        or _is_conditioned(runner)
        or _is_constant(first, compilation)
    ):
        return None
    other = with_second_weights(runner, CONDITIONED, 1)
    with contextlib.suppress(CallError):
        return gathered(first, other)
    return None


@dataclass(frozen=True)
class _Trial:
    first: Evidence
    compilation: Compilation
    is_constant: bool
    needs_sensitivity: bool  # so that it is not enough to see that the results are close to eager's

    def run(self, recipe: SecondWeights, runner: Runner, note: Note) -> Sensitivity | None:
        first = self.first

        def judged(runner: Runner) -> Verdict:
            eager = runner.record_eager()
            if _nans(eager) > _nans(first.eager):
                note("the second set of weights does not suit the model, and makes eager's output NaN")
            if self.is_constant:
                self.compilation.forget()
            compiled = record_compiled(runner, eager, self.compilation)
            if not self.needs_sensitivity and (close := _if_as_close(compiled, eager, first)):
                return close
            verdict = _judged(first.about(runner, eager), compiled, recipe.avoids_kinks)
            if (
                verdict.wrong
                and not self.is_constant
                and not eager.step
                and not _outputs_differ(compiled[:1], first)
            ):
                keeps_weights.append(verdict)
            return verdict

        keeps_weights: list[Verdict] = []
        found = on_either_draws(judged(runner), runner, judged)
        if not found.wrong:
            return found.sensitivity if self.needs_sensitivity or found.tolerances.reference else None
        if found in keeps_weights and not found.wrong[0].call:
            note(KEEPS_WEIGHTS)
        call = recipe.call + found.wrong[0].call
        name = f"call {call + 1} on a second set of weights"
        raise FaultError.of(found, CHECK, name, reweighted=True, call=call, weights=recipe)

    def run_clear_of_kinks(self, count: int, note: Note) -> Sensitivity | None:
        """A tie that jitter missed could explain one failure, so it takes two."""
        failures: list[FaultError] = []
        for call in range(min(MOST_TRIES, len(self.first.eager.trace))):
            recipe = SecondWeights(call=call, is_conditioned=True, avoids_kinks=True)
            try:
                found = self.run(recipe, with_second_weights(self.first.runner, recipe, count), note)
            except FaultError as failure:
                if failures:
                    raise failures[0] from None
                failures.append(failure.with_traceback(None))
            else:
                if not failures:
                    return found
        return None


def with_second_weights(runner: Runner, recipe: SecondWeights, count: int) -> Runner:
    """A runner of `count` calls from the recipe's on."""
    call, conditions = recipe.call, recipe.is_conditioned
    policy = replace(
        runner.policy,
        limit=runner.policy.second_weights_limit,
        half_limit=runner.policy.second_weights_half_limit,
    )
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
    """Those that can be set, and lazy ones."""
    found = [each for each in tensors_in(workload.model) if isinstance(each, nn.Parameter)]
    return [
        each
        for each in found
        if nn.parameter.is_lazy(each)
        or (each.dtype in FLOATS and is_plain(each) and not internals.has_overlapping_elements(each))
    ]


def _obstacle(first: Evidence, parameters: list[torch.Tensor]) -> str:
    if any(map(nn.parameter.is_lazy, parameters)):
        return "because the model has lazy parameters"
    return "" if first.fits(3 * first.runner.weight_bytes, 1) else "which does not fit in memory"


def _is_conditioned(runner: Runner) -> bool:
    """A suite's weights are."""
    return runner.workload.varied and not runner.workload.is_part


def _is_constant(first: Evidence, compilation: Compilation) -> bool:
    case = first.runner.case
    return compilation.has_constant_weights or case.constant_weights or case.freezing


def _calls_differ(eager: EagerRun) -> bool:
    """In the shapes of their inputs or of the model's state, or in its Python values."""
    forms = (
        {key: each.form for key, each in call.items() if key.role in (Role.INPUT, Role.STATE)}
        for call in eager.trace
    )
    first = next(forms)
    return any(each != first for each in forms)


def _shows_more(first: Evidence, other: Runner, seen: Sensitivity, is_constant: bool, note: Note) -> bool:
    """Whether the second set is worth a run, or a compile if it needs one. Notes what neither set shows."""
    # In training a layer's own gradient is checked, however little the layer moves the outputs.
    outputs = (error for key, error in seen.errors.items() if key.role is Role.OUTPUT)
    sensitivity = 0.0 if first.eager.step else min(outputs, default=0.0)
    own = functools.cache(lambda: influence(first.runner, sensitivity, first.fits))
    if (ours := influence(other, sensitivity, first.fits)) is None:
        return True
    if seen.smallest_error != 0:  # or only integers come out, which has a note of its own
        for text in blind_spots(first, other, ours, own):
            note(text)
    return (
        not is_constant
        or (found := own()) is None
        or bool(found.unseen - ours.unseen or found.without_gradient)
    )


def _if_as_close(compiled: Trace, eager: EagerRun, first: Evidence) -> Verdict | None:
    """A verdict without a reference, if the first set's noise covers the difference from eager."""
    if first.eager.precision in HALF:
        return None
    found = judge(compiled, eager, like(eager, first.tolerances))
    return None if found.wrong or found.error_ratio > first.tolerances.policy.first_call_ratio else found


def _nans(eager: EagerRun) -> int:
    outputs = (each.values for key, each in eager.trace[0].items() if key.role is Role.OUTPUT)
    return sum(bool(values.isnan().any()) for values in outputs if values is not None)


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
