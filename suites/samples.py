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
