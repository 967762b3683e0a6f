"""Which parameters matter too little to a model's outputs for a fault in their layers to show."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import nn

from compilebench.worker.check.calls import autocasting
from compilebench.worker.check.judge import first_few, judge
from compilebench.worker.check.runner import CallError, Runner
from compilebench.worker.check.stages import Evidence, Fits
from compilebench.worker.check.tolerances import like
from compilebench.worker.state import snapshot
from compilebench.worker.state.snapshot import Key, Role
from compilebench.worker.state.tensors import Copier, storage_bytes

SMALL_ERROR = 1.001  # as a factor


class Influence(NamedTuple):
    """Of a model's parameters, on its first call."""

    unseen: set[Key]  # could be zero and, to first order, move the outputs by less than the sensitivity
    without_gradient: set[Key]  # are used, but reach the outputs only through integers or detached values
    every: set[Key]


def blind_spots(
    first: Evidence, other: Runner, ours: Influence, own: Callable[[], Influence | None]
) -> Iterator[str]:
    """Notes on the layers that neither set of weights shows. `ours` is on the second, which `other` runs.

    Gradients give the candidates, and a run of all the calls with those layers changed confirms them.
    """
    unseen = _whole_layers(ours.unseen, ours.every)
    unseen = _whole_layers(unseen & found.unseen, ours.every) if unseen and (found := own()) else set()
    for keys, factor, text in (
        (unseen, 0.0, "layers that reach no output, so that a fault in them would pass"),
        (
            _whole_layers(ours.without_gradient, ours.every),
            SMALL_ERROR,
            "layers in which an error of 0.1% changes no output",
        ),
    ):
        if keys and all(_would_pass(first, runner, keys, factor) for runner in (other, first.runner)):
            yield f"{text}: {first_few(set(map(_layer, keys)))}"


def influence(runner: Runner, sensitivity: float, fits: Fits) -> Influence | None:
    """None if the model cannot be run with gradients, or not in the memory that there is."""
    saved = 0

    def save(tensor: torch.Tensor) -> torch.Tensor:
        nonlocal saved
        saved += storage_bytes([tensor])
        if not fits(3 * runner.weight_bytes + saved, 1):
            raise MemoryError
        return tensor.detach()

    with (
        contextlib.suppress(Exception),
        runner.stance(compiled=False),
        runner.open(Copier(), compiled=False) as workload,
    ):
        state = snapshot.find_state(workload.model)
        parameters = {
            key: item.requires_grad_()
            for key, item in state.items()
            if isinstance(item, nn.Parameter) and item.is_floating_point()
        }
        idle = {item for item in state.values() if isinstance(item, nn.Module)}
        with (
            torch.enable_grad(),
            autocasting(runner.case),
            torch.autograd.graph.saved_tensors_hooks(save, lambda tensor: tensor),
            nn.modules.module.register_module_forward_pre_hook(lambda module, _: idle.discard(module)),
        ):
            outputs = snapshot.find_outputs(
                workload.model(*workload.calls[0].args, **workload.calls[0].kwargs)
            )
        pairs = list(runner.upstream.for_roots(outputs, 0).values())
        least = sensitivity * math.hypot(*(_norm(root * weight) for root, weight in pairs))
        runner.upstream.backward(outputs, 0)
        unused = {
            id(each)
            for module in idle
            if isinstance(module, nn.Module) and _is_layer(module)
            for each in module.parameters()
        }
        without = {key for key, each in parameters.items() if each.grad is None and id(each) not in unused}
        unseen = {
            key
            for key, each in parameters.items()
            if key not in without and (each.grad is None or _norm(each.grad.to_dense() * each) <= least)
        }
        return Influence(unseen, without, set(parameters))
    return None


def _would_pass(first: Evidence, runner: Runner, keys: set[Key], factor: float) -> bool:
    state = {**snapshot.find_state(runner.given.model), **runner.weights}
    changed = {key: (state[key].detach() * factor).requires_grad_(state[key].requires_grad) for key in keys}
    try:
        eager = runner.record_eager()
        trace = replace(runner, weights={**runner.weights, **changed}).record(eager)
    except CallError:
        return False
    return all(
        each.key.role is not Role.OUTPUT for each in judge(trace, eager, like(eager, first.tolerances)).wrong
    )


def _whole_layers(keys: set[Key], every: set[Key]) -> set[Key]:
    """Those among `keys` whose layer has no other parameter."""
    others = set(map(_layer, every - keys))
    return {key for key in keys if _layer(key) not in others}


def _layer(key: Key) -> str:
    return key.name.rpartition(".")[0] or key.name


def _is_layer(module: nn.Module) -> bool:
    return type(module).forward is not nn.Module.forward and not any(module.children())


def _norm(tensor: torch.Tensor) -> float:
    return float(tensor.detach().abs().float().nan_to_num(0, 0, 0).norm())
