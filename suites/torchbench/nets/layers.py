"""Parts that several networks share."""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self, *layers: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layers)
        self.shortcut = nn.Identity() if shortcut is None else shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        total: torch.Tensor = self.branch(x) + self.shortcut(x)
        return total


def mlp(widths: Sequence[int], activation: Callable[[], nn.Module]) -> nn.Sequential:
    """Every layer is followed by the activation, the last one too."""
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*(layer for pair in pairs for layer in (nn.Linear(*pair), activation())))


def normed_conv(before: int, after: int, size: int = 3, stride: int = 1, bias: bool = False) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(before, after, size, stride, size // 2, bias=bias), nn.BatchNorm2d(after))


def residual_stage(before: int, after: int, blocks: int, projection: nn.Module | None) -> nn.Sequential:
    """ResNet's basic blocks. With a `projection` for its shortcut, the first halves the resolution."""
    stage = nn.Sequential()
    for _ in range(blocks):
        first = normed_conv(before, after, stride=1 if projection is None else 2)
        stage.extend([Residual(first, nn.ReLU(), normed_conv(after, after), shortcut=projection), nn.ReLU()])
        before, projection = after, None
    return stage


def pooled_head(width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, outputs))
