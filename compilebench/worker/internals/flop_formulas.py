"""FLOP formulas for the ATen operators, most of them private, that torch's counter misses or miscounts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

FUSED = ("_transformer_encoder_layer_fwd", "_native_multi_head_attention")  # only noticed, not counted

Shape = Sequence[int]


def formulas() -> dict[str, Callable[..., int]]:
    """Each takes its operator's arguments, with shapes in place of tensors."""
    return {
        "_scaled_dot_product_flash_attention_for_cpu": _attention,
        "_scaled_dot_product_flash_attention_for_cpu_backward": _attention_backward,
        "convolution_backward": _convolution_backward,
        "mkldnn_rnn_layer": lambda steps, *weights, **_: _recurrent(steps, weights[:2]),
        "mkldnn_rnn_layer_backward": lambda steps, *weights, **_: 2 * _recurrent(steps, weights[:2]),
        **dict.fromkeys(("_cudnn_rnn", "miopen_rnn"), _recurrent),
        **dict.fromkeys(("_cudnn_rnn_backward", "miopen_rnn_backward"), _recurrent_backward),
        **dict.fromkeys(("mv", "dot", "vdot"), lambda left, *_, **__: 2 * math.prod(left)),
        "addmv": lambda _, matrix, *__, **___: 2 * math.prod(matrix),
        "_grouped_mm": _grouped_product,
        **dict.fromkeys(FUSED, lambda *_, **__: 0),
    }


def _attention(query: Shape, key: Shape, value: Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (key[-1] + value[-1])


def _attention_backward(_: Shape, query: Shape, key: Shape, value: Shape, *__: Any, **___: Any) -> int:
    """Four products for the gradients, and one to compute the scores again."""
    return 2 * math.prod(query[:-1]) * key[-2] * (3 * key[-1] + 2 * value[-1])


def _convolution_backward(gradient: Shape, image: Shape, weight: Shape, *layout: Any, **_: Any) -> int:
    """Each gradient costs a forward pass. Torch's formula multiplies the weight's by the group count."""
    transposed, wanted = layout[4], layout[-1]
    positions = gradient[0] * math.prod((image if transposed else gradient)[2:])
    return 2 * positions * math.prod(weight) * sum(map(bool, wanted[:2]))


def _recurrent(steps: Shape, weights: Sequence[Shape], *_: Any, **__: Any) -> int:
    return 2 * math.prod(steps[:-1]) * sum(math.prod(weight) for weight in weights if len(weight) == 2)


def _recurrent_backward(steps: Shape, weights: Sequence[Shape], *_: Any, **__: Any) -> int:
    return 2 * _recurrent(steps, weights)


def _grouped_product(left: Shape, right: Shape, *_: Any, **__: Any) -> int:
    """Each row or column belongs to one group, so the groups together cost one product."""
    batches = left[0] if len(left) == len(right) == 3 else 1
    return 2 * batches * left[-2] * left[-1] * right[-1]
