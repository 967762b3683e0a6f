"""Moves weights so that, on one call, no input of a ReLU or the like is near a point where its slope jumps.

Rounding alone changes the sign of enough ReLU inputs in a deep network to move every gradient by several
percent, and a fault is lost in that.
"""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from compilebench.worker.check.training import KINKED_NODE, autograd_nodes
from compilebench.worker.state.snapshot import find_outputs

# Each input ends up within REACH of CENTRE, and so clear of the kinks at 0, 3 and 6.
CENTRE, REACH = 1.5, 1.25
LAYER = re.compile(r"linear|conv\dd|(batch|group|layer|instance)_norm")
PASSING_NODE = re.compile(r"(Add|(Unsafe)?View|Reshape.*|Permute|Transpose|Clone|ToCopy|Cat)Backward\d")


def keep_clear_of_kinks(run: Callable[[], object]) -> None:
    """`run` makes the call. The weights are changed in place."""
    nodes: dict[Any, int] = {}

    def record(layer: _Layer) -> torch.Tensor:
        output = layer.run()
        nodes[output.grad_fn] = layer.key
        return output

    with _Layers(record):
        outputs = find_outputs(run())
    pending = [
        each
        for node in autograd_nodes(outputs)
        if KINKED_NODE.fullmatch(node.name())
        for each in _inputs(node)
    ]
    feeding, seen = set(), set()
    while pending:
        if (node := pending.pop()) in nodes:
            feeding.add(nodes[node])
        elif node not in seen and PASSING_NODE.fullmatch(node.name()):
            seen.add(node)
            pending += _inputs(node)
    del outputs, seen
    nodes.clear()

    def move(layer: _Layer) -> torch.Tensor:
        if layer.key in feeding:
            feeding.remove(layer.key)
            layer.move()
        return layer.run()

    with torch.no_grad(), _Layers(move):
        run()


def _inputs(node: Any) -> list[Any]:
    return [each for each, _ in node.next_functions if each]


class _Layer:
    """One call of a function that has a weight and perhaps a bias for each channel of its output."""

    def __init__(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.run: Callable[[], torch.Tensor] = lambda: func(*args, **kwargs)
        self._name, self._input = func.__name__, args[0]
        given = dict(zip(("weight", "bias"), args[1:], strict=False)) | kwargs
        # A weight that is computed from parameters cannot be set.
        self._weight, self._bias = (
            each if isinstance(each := given.get(name), nn.Parameter) else None for name in ("weight", "bias")
        )
        self.key = id(self._weight if self._bias is None else self._bias)

    def move(self) -> None:
        weight, bias = self._weight, self._bias
        if bias is not None and bias.dim() == 1:
            if weight is not None:
                low, high = self._channels().aminmax(dim=1)
                _scale(weight, (high - low) / 2)
            low, high = self._channels().aminmax(dim=1)
            bias.add_((CENTRE - (low + high) / 2).maximum(CENTRE - REACH - low))
        elif weight is not None and self._name == "linear" and (direction := self._constant()) is not None:
            _scale(weight, self._channels().abs().amax(1))
            weight.add_(CENTRE * direction.to(weight))

    def _channels(self) -> torch.Tensor:
        output = self.run().movedim(-1 if self._name in ("linear", "layer_norm") else 1, 0)
        return output.reshape(len(output), -1).float()

    def _constant(self) -> torch.Tensor | None:
        """A direction along which every input is 1, so that it can serve as a bias. Few inputs have one."""
        rows = self._input.reshape(-1, self._input.shape[-1]).cpu().double()
        if len(rows) > rows.shape[1]:
            return None
        direction: torch.Tensor = torch.linalg.pinv(rows, rtol=1e-4).sum(1)
        return direction if torch.allclose(rows @ direction, rows.new_ones(()), atol=0.1) else None


def _scale(weight: torch.Tensor, reach: torch.Tensor) -> None:
    """A channel that is nearly constant on this call is not amplified without bound."""
    factors = (REACH / reach.clamp(min=float(reach.mean()) / 2)).nan_to_num(1, 1, 1)
    weight.mul_(factors.view(-1, *[1] * (weight.dim() - 1)))


class _Layers(TorchFunctionMode):
    def __init__(self, handle: Callable[[_Layer], torch.Tensor]) -> None:
        super().__init__()
        self._handle = handle

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and LAYER.fullmatch(getattr(func, "__name__", "")):
            return self._handle(_Layer(func, args, kwargs or {}))
        return func(*args, **(kwargs or {}))
