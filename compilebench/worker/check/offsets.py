"""Keeps the gradients of a reference or a jittered run as their differences from eager's, in 16 bits.

Only that difference matters, and three digits of it are plenty. It takes a quarter of a float64's memory.
"""

from dataclasses import replace

import torch

from compilebench.worker import devices
from compilebench.worker.check.distance import largest, pieces
from compilebench.worker.state.snapshot import Found, Observation, observe, take

FEWEST_ELEMENTS = 2**12  # a smaller tensor is not worth it
# If the difference were near eager's own size, its rounding would hide that the true value is zero.
LARGEST_SHARE = 1 / 8
SMALLEST_SIZE = 1e-25  # below it, a difference of one ulp is near the end of bfloat16's range


def observe_offsets(eager: Observation, found: Found) -> Observation:
    """As `observe`, but a tensor that is large and close to eager's is recorded as an offset from that."""
    observation = {}
    for key, item in found.items():
        ours, theirs = take(item), eager.get(key)
        values, base = ours.values, theirs.values if theirs else None
        if (
            values is not None
            and base is not None
            and values.shape == base.shape
            and base.numel() >= FEWEST_ELEMENTS
            and base.dtype in (torch.float32, torch.float16, torch.bfloat16)
            and (offset := devices.computed(str(values.device), _offset, values, base)) is not None
        ):
            observation[key] = replace(ours, values=offset, is_offset=True)
        else:
            observation |= observe({key: item})
    return observation


def _offset(values: torch.Tensor, base: torch.Tensor) -> torch.Tensor | None:
    offset = torch.empty(base.shape, dtype=torch.bfloat16, device=base.device)
    wide = torch.promote_types(values.dtype, torch.float32)
    flat = (pieces(each.reshape(-1)) for each in (offset, values, base))
    for target, ours, theirs in zip(*flat, strict=True):
        target.copy_(ours.to(wide) - theirs.to(wide))
    size = largest(base)
    return (
        offset.cpu() if SMALLEST_SIZE < size < torch.inf and largest(offset) <= LARGEST_SHARE * size else None
    )
