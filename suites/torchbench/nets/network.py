"""What each function that the catalog names returns."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from compilebench_suites.samples import CALIBRATION_IMAGES, images

Draw = Callable[[int], object]  # from a batch size to one call's inputs, different each time


@dataclass(frozen=True)
class Network:
    model: nn.Module
    draw: Draw
    calibration_size: int = CALIBRATION_IMAGES  # 1 where a single input is already large


def square_images(side: int, channels: int = 3) -> Draw:
    return lambda count: images(count, channels, side, side)
