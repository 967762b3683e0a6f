"""What the bits of a float32 tensor say about the precision in which it was computed."""

import torch

SAMPLE = 4096
CARRIED_BITS = 4  # beyond a 16-bit mantissa, which a sum of a few 16-bit numbers seldom exceeds
FEWEST_VALUES = 4


def is_wider_than(half: torch.dtype, values: torch.Tensor) -> bool:
    """True if most of the values have more bits than arithmetic in `half` gives."""
    if values.dtype != torch.float32:
        return False
    sample = _sample(values)
    lowest_bits = (round(torch.finfo(half).eps / torch.finfo(torch.float32).eps) >> CARRIED_BITS) - 1
    return 2 * int((sample.view(torch.int32) & lowest_bits).count_nonzero()) > len(sample)


def has_lost_bits(values: torch.Tensor, eagers: torch.Tensor, half: torch.dtype) -> bool:
    """True if eager computed in float32 what has here passed through `half`."""
    is_narrow = len(_sample(values).unique()) >= FEWEST_VALUES and is_wider_than(half, eagers)
    return is_narrow and torch.equal(values.to(half).float(), values)


def _sample(values: torch.Tensor) -> torch.Tensor:
    sample = values.flatten()[:: values.numel() // SAMPLE | 1]
    return sample[sample.isfinite() & (sample != 0)]
