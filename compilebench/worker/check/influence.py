"""Which parameters matter too little to a model's outputs for a fault in their layers to show."""

import contextlib
import math

import torch
from torch import nn

from compilebench.worker.check.calls import autocasting
from compilebench.worker.check.runner import Runner
from compilebench.worker.check.stages import Fits
from compilebench.worker.state import snapshot
from compilebench.worker.state.snapshot import Key
from compilebench.worker.state.tensors import Copier, storage_bytes

Unseen = dict[Key, bool]  # for each parameter that a gradient reaches, or whose module is never called


def unseen_parameters(runner: Runner, sensitivity: float, fits: Fits) -> Unseen | None:
    """A parameter is unseen if it could be zero and, to first order, move the outputs by less than this.

    None if the model cannot be differentiated, or not in the memory that there is.
    """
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
        if not runner.upstream.backward(outputs, 0):
            return None
        unused = {
            id(each)
            for module in idle
            if isinstance(module, nn.Module) and _is_layer(module)
            for each in module.parameters()
        }
        return {
            key: each.grad is None or _norm(each.grad.to_dense() * each) <= least
            for key, each in parameters.items()
            if each.grad is not None or id(each) in unused
        }
    return None


def unseen_layers(unseen: Unseen) -> set[str]:
    """Those none of whose parameters is seen."""
    layers = {key: key.name.rpartition(".")[0] or key.name for key in unseen}
    return set(layers.values()) - {layer for key, layer in layers.items() if not unseen[key]}


def _is_layer(module: nn.Module) -> bool:
    return type(module).forward is not nn.Module.forward and not any(module.children())


def _norm(tensor: torch.Tensor) -> float:
    return float(tensor.detach().abs().float().nan_to_num(0, 0, 0).norm())
