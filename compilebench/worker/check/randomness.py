"""What can be checked of a program that draws other random numbers than eager does."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from compilebench.worker import devices, internals
from compilebench.worker.check import training
from compilebench.worker.check.calls import autocasting
from compilebench.worker.check.finding import FaultError
from compilebench.worker.check.policy import HALF
from compilebench.worker.check.runner import CallError, Runner
from compilebench.worker.check.stages import Evidence
from compilebench.worker.compile.compilation import Compilation
from compilebench.worker.state import inputs, snapshot
from compilebench.worker.state.snapshot import Found, Key, Role
from compilebench.worker.state.tensors import Copier
from compilebench.worker.state.workload import Call, Workload

CHECK = "random numbers"
# For each side. If both have one distribution, all of one side's lie beyond the other's once in 1.4 million.
SAMPLES = 12
MOST_OUTPUTS = 4
GRADIENT_SEEDS = 2
STEP, HALF_STEP = 2e-3, 3e-2  # of a finite difference, relative to each weight's norm
LEAST_DISAGREEMENT, HALF_DISAGREEMENT = 0.02, 0.15  # between a gradient and a finite difference, for a fault
CLOSER = 4  # eager's own gradient must agree this many times as well

Values = dict[Key, torch.Tensor]


def check_randomness(evidence: Evidence, compilation: Compilation) -> None:
    """Raises if the draws have another distribution, never change, or differ in the backward pass."""
    runner = evidence.runner
    eager, compiled = _Side(runner, None), _Side(runner, compilation)
    _compare_distributions(evidence, eager, compiled)
    seeds = range(SAMPLES)
    if all(map(compiled.repeats_itself, seeds)) and not any(map(eager.repeats_itself, seeds)):
        raise FaultError("every call draws the same random numbers, where eager draws new ones", CHECK)
    if runner.differentiates:
        _compare_gradients(evidence, eager, compiled)


def _compare_distributions(evidence: Evidence, eager: "_Side", compiled: "_Side") -> None:
    first, second = eager.outputs(2 * SAMPLES), eager.outputs(2 * SAMPLES + 1)
    centres = {
        key: (first[key] + second[key]) / 2
        for key in first
        if key in second and first[key].shape == second[key].shape
    }
    centres = dict(itertools.islice(centres.items(), MOST_OUTPUTS))
    theirs = [_statistics(eager.outputs(seed), centres) for seed in range(SAMPLES)]
    ours = [_statistics(compiled.outputs(SAMPLES + seed), centres) for seed in range(SAMPLES)]
    for key, name in (each for each in theirs[0] if all(each in sample for sample in theirs)):
        tolerance = evidence.tolerances.at(evidence.eager, (0, key))
        if tolerance and tolerance.is_zero():
            continue
        rounding = evidence.tolerances.policy.limit * tolerance.resolution() if tolerance else 0.0
        expected = [sample[key, name] for sample in theirs]
        found = [sample.get((key, name), math.inf) for sample in ours]
        if max(min(found) - max(expected), min(expected) - max(found)) > rounding * _size(centres[key]):
            figures = f"{sum(found) / SAMPLES:.3g}, where eager has {sum(expected) / SAMPLES:.3g}"
            raise FaultError(f"over {SAMPLES} seeds, {key.name}: its {name} is {figures}", CHECK)


def _statistics(outputs: Values, centres: Values) -> dict[tuple[Key, str], float]:
    """Each is in the units of the output. One that is not finite is left out."""
    found = {}
    for key, centre in centres.items():
        if key in outputs and outputs[key].shape == centre.shape:
            values = outputs[key]
            spread = values - centre
            found[key, "mean"] = float(values.mean())
            found[key, "size"] = _size(values)
            found[key, "mean absolute value"] = float(values.abs().mean())
            found[key, "distance from eager's mean"] = _size(spread)
            for dim in (dim for dim, length in enumerate(values.shape) if length > 1):
                found[key, f"variation along dimension {dim}"] = _size(spread.diff(dim=dim))
                found[key, f"noise in the mean along dimension {dim}"] = _size(spread.mean(dim))
    return {name: value for name, value in found.items() if math.isfinite(value)}


def _size(values: torch.Tensor) -> float:
    return float(values.square().mean().sqrt())


def _compare_gradients(evidence: Evidence, eager: "_Side", compiled: "_Side") -> None:
    """With the seed fixed, the program is an ordinary function, whose slope a finite difference shows."""
    is_half = evidence.eager.precision in HALF or evidence.runner.tf32
    step, least = (HALF_STEP, HALF_DISAGREEMENT) if is_half else (STEP, LEAST_DISAGREEMENT)
    errors = []
    for seed in range(GRADIENT_SEEDS):
        errors.append(compiled.gradient_error(seed, step))
        if not errors[-1] > least or not eager.gradient_error(seed, step) * CLOSER < errors[-1]:
            return
    why = f"the gradients are {min(errors):.0%} off the slope of its own output"
    raise FaultError(f"the backward pass disagrees with the forward pass: {why}", CHECK)


class _Side:
    """The first call, eager or compiled, from the state at the start and under any seed."""

    def __init__(self, runner: Runner, compilation: Compilation | None) -> None:
        self._runner = runner
        self._compilation = compilation

    def outputs(self, seed: int) -> Values:
        with self._opened(seed) as (workload, forward):
            return _values(forward(workload.calls[0]))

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
        return abs((losses[0] - losses[1]) / predicted - 1) if predicted else math.nan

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
