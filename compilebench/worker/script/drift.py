"""Judges a compiled training run by how far eager drifts from itself under rounding. It needs no torch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from compilebench.worker.check.policy import Policy

ANOTHER_VALUE = 1e-2  # a relative difference in a run's data or first weights that rounding does not explain
ANOTHER_LOSS = 1e-3  # the same, for the first step's loss
MOST_SKIPPED = 2  # steps that a gradient scaler may skip in one run and not in the other
LOSS = "the loss"


class Kind(IntEnum):
    """In the order in which a difference is worth reporting."""

    PARAMETER = auto()
    STATE = auto()  # a buffer, or an optimizer's
    LOSS = auto()
    BATCH = auto()


class Sketch(NamedTuple):
    kind: Kind
    values: NDArray[np.float64]
    eps: float  # of the tensor's dtype


@dataclass(frozen=True)
class Step:
    given: Mapping[str, Sketch]  # its first batch and, in the first step, the weights that it began with
    losses: tuple[float, ...]  # one for each backward pass
    state: Mapping[str, Sketch]  # at its end
    loss_eps: float = float(np.finfo(np.float32).eps)

    @property
    def results(self) -> Mapping[str, Sketch]:
        return {**self.state, LOSS: Sketch(Kind.LOSS, np.array(self.losses), self.loss_eps)}


class Parting(NamedTuple):
    step: int  # counted from 1
    reason: str


class Drift(NamedTuple):
    steps: int  # that could be compared
    ratio: float
    parting: Parting | None = None
    why_no_further: str = ""


def judge(
    compiled: Sequence[Step], eager: Sequence[Step], noise_runs: Sequence[Sequence[Step]], policy: Policy
) -> Drift:
    """What has once drifted is allowed to stay as far off, since a single run may come back by chance."""
    steps, largest = _aligned(compiled, eager), 0.0
    noise_runs = [run[: _aligned(run, eager)] for run in noise_runs]
    parameters = [name for name, each in eager[0].state.items() if each.kind is Kind.PARAMETER]
    noise: dict[str, float] = {}
    for index in range(steps):
        ours, theirs, wrong = compiled[index].results, eager[index].results, []
        others = [run[index].results for run in noise_runs if index < len(run)]
        for name, sketch in {**ours, **theirs}.items():
            drifts = (_relative(other.get(name), theirs.get(name)) for other in others)
            noise[name] = max([noise.get(name, 0.0), *drifts])
            error = _relative(ours.get(name), theirs.get(name))
            if noise[name] < math.inf:
                ratio = error / max(noise[name], _floor(sketch.eps, policy))
                largest = max(largest, ratio)
                wrong += [(sketch.kind, -ratio, name, error)] * (ratio > policy.limit)
        if wrong:
            *_, name, error = min(wrong)
            more = f", and {len(wrong) - 1} more differ" if len(wrong) > 1 else ""
            how = _in_words(ours.get(name), theirs.get(name), error, noise[name])
            reason = f"training parts from eager's at step {index + 1}: {name} {how}{more}"
            return Drift(index + 1, largest, Parting(index + 1, reason))
        if 2 * sum(policy.limit * noise[name] >= 1 for name in parameters) > len(parameters):
            return Drift(index, largest, None, "rounding alone changes most of eager's parameters too much")
    if steps == len(eager):
        return Drift(steps, largest)
    how = f"it {'ended' if steps == len(compiled) else 'made another number of backward passes'} there"
    extra = sum(len(step.losses) for step in compiled) - sum(len(step.losses) for step in eager)
    is_skip = len(compiled) >= len(eager) and abs(extra) <= MOST_SKIPPED * len(eager[-1].losses)
    if is_skip or any(len(run) <= steps for run in noise_runs):
        return Drift(steps, largest, None, f"compiled, {how}, as rounding may make it")
    reason = f"training parts from eager's at step {steps + 1}: {how}, or skipped every later step"
    return Drift(steps, largest, Parting(steps + 1, reason))


def other_start(run: Sequence[Step], eager: Sequence[Step]) -> str:
    """The first thing that `run` was given, or began with, which is not as it was for `eager`."""
    for number, (ours, theirs) in enumerate(zip(run, eager, strict=False), 1):
        for name, sketch in {**theirs.given, **ours.given}.items():
            if _relative(ours.given.get(name), theirs.given.get(name)) > ANOTHER_VALUE:
                return f"the batch of step {number}" if sketch.kind is Kind.BATCH else f"the initial {name}"
        if number == 1 and _relative(ours.results[LOSS], theirs.results[LOSS]) > ANOTHER_LOSS:
            return "the first loss"
    return ""


def _aligned(run: Sequence[Step], eager: Sequence[Step]) -> int:
    """The steps before one has another number of passes, as when a gradient scaler skips it."""
    pairs = list(zip(run, eager, strict=False))
    return next((at for at, (a, b) in enumerate(pairs) if len(a.losses) != len(b.losses)), len(pairs))


def _floor(eps: float, policy: Policy) -> float:
    is_half = eps > np.finfo(np.float32).eps
    return eps * (policy.half_gradient_ulps if is_half else policy.batch_sum_ulps)


def _relative(ours: Sketch | None, theirs: Sketch | None) -> float:
    """To eager's size, or to ours if that is zero. What one of them lacks counts as zeros."""
    if not (either := ours or theirs):
        return 0.0
    a, b = (each.values if each else np.zeros_like(either.values) for each in (ours, theirs))
    if a.shape != b.shape or (np.isfinite(a) != (finite := np.isfinite(b))).any():
        return math.inf
    size = np.linalg.norm(b[finite]) or np.linalg.norm(a[finite])
    return float(np.linalg.norm(a[finite] - b[finite]) / size) if size else 0.0


def _in_words(ours: Sketch | None, theirs: Sketch | None, error: float, noise: float) -> str:
    if not ours or not theirs:
        return f"exists only in the {'compiled' if ours else 'eager'} run"
    if error == math.inf:
        return "has another size" if ours.values.shape != theirs.values.shape else "is not finite in one run"
    return f"has relative error {error:.1e} (eager under rounding: {noise:.0e})"
