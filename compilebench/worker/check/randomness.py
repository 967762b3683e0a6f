"""What can be checked of a program that draws other random numbers than eager does."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from compilebench.worker import devices, internals
from compilebench.worker.check import training
from compilebench.worker.check.calls import autocasting
from compilebench.worker.check.distributions import difference_in_distribution
from compilebench.worker.check.finding import FaultError
from compilebench.worker.check.policy import HALF
from compilebench.worker.check.runner import CallError, Runner
from compilebench.worker.check.second_weights import conditioned_evidence
from compilebench.worker.check.stages import Evidence
from compilebench.worker.compile.compilation import Compilation
from compilebench.worker.state import inputs, snapshot
from compilebench.worker.state.snapshot import Found, Key, Role
from compilebench.worker.state.tensors import Copier
from compilebench.worker.state.workload import Call, Workload

CHECK = "random numbers"
REPEATS = 12  # seeds under which a call is made twice
GRADIENT_SEEDS = 6
# Of a finite difference, relative to each weight's norm. A jump in the model makes the two disagree.
STEPS, HALF_STEPS = (1.5e-3, 4e-3), (3e-2, 6e-2)
LEAST_DISAGREEMENT, HALF_DISAGREEMENT = 0.002, 0.03  # between a gradient and a finite difference, for a fault
CLOSER = 4  # eager's own gradient must agree this many times as well, and so must the two steps

Values = dict[Key, torch.Tensor]


def fault_in_randomness(first: Evidence, compilation: Compilation) -> FaultError | None:
    """The draws must have eager's distribution, change from call to call, and be the same backward."""
    reason = _why_wrong(first, compilation)
    if not reason and (other := conditioned_evidence(first, compilation)):
        reason = (found := _why_wrong(other, compilation)) and f"on a second set of weights, {found}"
    return FaultError(reason, CHECK) if reason else None


def _why_wrong(evidence: Evidence, compilation: Compilation) -> str:
    eager, compiled = _Side(evidence.runner, None), _Side(evidence.runner, compilation)
    seeds = range(REPEATS)
    if all(map(compiled.repeats_itself, seeds)) and not any(map(eager.repeats_itself, seeds)):
        return "every call draws the same random numbers, where eager draws new ones"
    return difference_in_distribution(evidence, compilation) or _disagreement(evidence, eager, compiled)


def _disagreement(evidence: Evidence, eager: "_Side", compiled: "_Side") -> str:
    """With the seed fixed, the program is an ordinary function, whose slope a finite difference shows."""
    if not evidence.runner.differentiates:
        return ""
    is_half = evidence.eager.precision in HALF or evidence.runner.tf32
    (short, long), least = (HALF_STEPS, HALF_DISAGREEMENT) if is_half else (STEPS, LEAST_DISAGREEMENT)
    errors = []
    for seed in range(GRADIENT_SEEDS):
        errors.append(error := compiled.gradient_error(seed, short))
        if not abs(error) > least or not CLOSER * abs(error - compiled.gradient_error(seed, long)) < abs(
            error
        ):
            return ""
    own = np.median([abs(eager.gradient_error(seed, short)) for seed in range(GRADIENT_SEEDS)])
    if not CLOSER * own < (smallest := min(map(abs, errors))):
        return ""
    return (
        f"the backward pass disagrees with the forward pass: the gradients are {smallest:.1%} off its slope"
    )


class _Side:
    """The first call, eager or compiled, from the state at the start and under any seed."""

    def __init__(self, runner: Runner, compilation: Compilation | None) -> None:
        self._runner = runner
        self._compilation = compilation

    def repeats_itself(self, seed: int) -> bool:
        with self._opened(seed) as (workload, forward):
            first, second = (_values(forward(inputs.copied(workload.calls[0], workload))) for _ in range(2))
        return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)

    def gradient_error(self, seed: int, step: float) -> float:
        """Relative to the slope along the gradients themselves. NaN if there is none."""
        upstream = self._runner.upstream
        with self._opened(seed) as (workload, forward):
            outputs = forward(workload.calls[0])
            with self._compilation.backward() if self._compilation else contextlib.nullcontext():
                upstream.backward(outputs, 0)
            moves, predicted = {}, 0.0
            for key, leaf in _leaves(workload).items():
                if leaf.grad is not None and not leaf.grad.is_sparse and (slope := float(leaf.grad.norm())):
                    length = step * float(leaf.detach().norm())
                    moves[key], predicted = leaf.grad * (length / slope), predicted + 2 * length * slope
        losses = []
        for sign in (1, -1):
            with self._opened(seed) as (workload, forward):
                leaves = _leaves(workload)
                for key, move in moves.items():
                    leaves[key].detach().add_(move, alpha=sign)
                pairs = upstream.for_roots(forward(workload.calls[0]), 0).values()
                losses.append(
                    sum(
                        float((root.detach() * weight.conj()).real.cpu().double().sum())
                        for root, weight in pairs
                    )
                )
        return (losses[0] - losses[1]) / predicted - 1 if predicted else math.nan

    @contextlib.contextmanager
    def _opened(self, seed: int) -> Iterator[tuple[Workload, Callable[[Call], Found]]]:
        runner, is_compiled = self._runner, self._compilation is not None
        with runner.stance(is_compiled), runner.open(Copier(), is_compiled) as workload:
            function: Callable[..., Any] = (
                self._compilation.wrap(workload) if self._compilation else workload.model
            )

            def forward(call: Call) -> Found:
                with autocasting(runner.case):
                    return snapshot.find_outputs(function(*call.args, **call.kwargs))

            devices.seed_everything(runner.case.seed + 1 + seed)
            try:
                yield workload, forward
            except Exception as error:
                raise CallError(0, error, is_compiled) from error


def _values(outputs: Found) -> Values:
    taken = ((key, snapshot.take(item).values) for key, item in outputs.items() if key.role is Role.OUTPUT)
    return {
        key: values.to("cpu", torch.float64, copy=True)
        for key, values in taken
        if values is not None and values.numel()
    }


def _leaves(workload: Workload) -> Values:
    leaves = training.trainable(snapshot.find_inputs(workload.calls[0]) | snapshot.find_state(workload.model))
    return {key: leaf for key, leaf in leaves.items() if not internals.has_overlapping_elements(leaf)}
