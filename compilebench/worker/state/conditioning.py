"""Turns freshly initialised weights into ones on which every branch of a model matters.

Initialisers zero the last scale of each block, shrink heads and leave batch-norm statistics at
their defaults. A fault in a branch that is switched off like that cannot reach the output.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from compilebench.worker import internals
from compilebench.worker.state.workload import Call

SWITCHED_OFF = 1e-2  # a constant below this is a closed gate or an absent bias, not a scale
# Centred activations make a deep random network chaotic: it amplifies rounding until faults hide in it.
BATCH_NORM_SHIFT = 0.8
BIAS_SPREAD = 0.2
SCALED_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def switch_off_dropout(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, internals.Dropout):
            module.p = 0.0


def condition(model: nn.Module, sample: object, sizes: Mapping[nn.Module, float] | None = None) -> None:
    """Redraw biases and constant parameters, then calibrate layer by layer during one call on `sample`.

    Each layer's output gets unit size, unless `sizes` has another for it.
    """
    args, kwargs = Call.of(sample)
    condition_modules(list(model.modules()), lambda: model(*args, **kwargs), sizes)


@torch.no_grad()
def condition_modules(
    modules: list[nn.Module], run: Callable[[], object], sizes: Mapping[nn.Module, float] | None = None
) -> None:
    owners: Counter[int] = Counter()
    for module in modules:
        for name, parameter in module.named_parameters(recurse=False):
            owners[id(parameter)] += 1
            _redraw(parameter, name, module)

    hooks: dict[nn.Module, RemovableHandle] = {}

    @torch.no_grad()  # the model may switch gradients on for itself
    def calibrate_statistics(norm: Any, inputs: tuple[torch.Tensor, ...]) -> None:
        hooks.pop(norm).remove()
        others = [dim for dim in range(inputs[0].dim()) if dim != 1]
        mean = inputs[0].mean(others, keepdim=True)
        variance = (inputs[0] - mean).square().mean(others)
        norm.running_mean.copy_(mean.flatten())
        # A channel that happens to be quiet on the sample must not be amplified without bound.
        norm.running_var.copy_(0.75 * variance + 0.25 * variance.mean())

    @torch.no_grad()
    def scale_to_unit_output(layer: Any, inputs: tuple[Any, ...], output: object) -> Any:
        hooks.pop(layer).remove()
        if not isinstance(output, torch.Tensor):  # a subclass, such as a router that also returns its choices
            return output
        trailing = 0 if isinstance(layer, nn.Linear) else layer.weight.dim() - 2
        bias = 0 if layer.bias is None else layer.bias.view(-1, *[1] * trailing)
        size = (output - bias).square().mean().sqrt() / (sizes or {}).get(layer, 1)
        if not size > 0:
            return output
        layer.weight.div_(size)
        # A subclass may standardise its weight, so only running it again tells what it now returns.
        return (output - bias) / size + bias if type(layer) in SCALED_LAYERS else layer.forward(*inputs)

    for module in modules:
        if isinstance(module, internals.BatchNorm) and module.track_running_stats:
            hooks[module] = module.register_forward_pre_hook(calibrate_statistics)
        elif isinstance(module, SCALED_LAYERS) and owners[id(module.weight)] == 1:
            hooks[module] = module.register_forward_hook(scale_to_unit_output)
    try:
        run()
    finally:
        for hook in hooks.values():
            hook.remove()


def _redraw(parameter: nn.Parameter, name: str, owner: nn.Module) -> None:
    if not parameter.is_floating_point() or not parameter.numel():
        return
    low, high = parameter.aminmax()
    if low != high:
        if name == "bias" and isinstance(owner, SCALED_LAYERS):  # torch draws it too small to miss in 16 bits
            parameter.normal_(0, BIAS_SPREAD)
    elif abs(low) >= SWITCHED_OFF:
        parameter.mul_(torch.empty_like(parameter).uniform_(0.75, 1.25))
    elif "bias" in name:
        parameter.normal_(BATCH_NORM_SHIFT if isinstance(owner, internals.BatchNorm) else 0, BIAS_SPREAD)
    elif parameter.numel() == max(parameter.shape, default=1):
        parameter.uniform_(0.3, 0.6)
    else:
        parameter.normal_(0, 0.1)
