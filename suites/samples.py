"""Random inputs that differ from each other as real ones do."""

import torch
from torch.nn import functional

CALIBRATION_IMAGES = 4
PATTERN_SIZES = (1, 4, 16, 64)


def images(count: int, channels: int, height: int, width: int) -> torch.Tensor:
    """Random pictures with structure at every scale. White noise all looks alike after global pooling."""
    batch = 0.4 * torch.randn(count, channels, height, width)
    for cells in PATTERN_SIZES:
        pattern = torch.randn(count, channels, cells, cells) * (0.3 + 0.5 * torch.rand(count, 1, 1, 1))
        batch += functional.interpolate(pattern, size=(height, width), mode="bilinear")
    return batch


def sounds(count: int, channels: int, length: int) -> torch.Tensor:
    """Random signals whose loudness and pitch change over time, and differ from one to the next."""
    slow = functional.interpolate(torch.randn(count, 2 * channels, 8), size=length, mode="linear")
    loudness, pitch = slow.chunk(2, dim=1)
    return loudness * (pitch.sigmoid().cumsum(-1).sin() + 0.3 * torch.randn(count, channels, length))


def lengths(count: int, longest: int) -> torch.Tensor:
    """Of padded sequences, longest first."""
    drawn = torch.randint(max(1, longest // 2), longest + 1, (count,)).sort(descending=True).values
    drawn[0] = longest
    return drawn
