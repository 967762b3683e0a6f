"""Policies from reinforcement learning."""

import itertools

import torch
from torch import distributions, nn

from compilebench_suites.network import Network, square_images
from compilebench_suites.samples import images
from compilebench_suites.torchbench.nets.layers import mlp, normed_conv, pooled_head, residual_stage

LOG_SPREAD = (-10, 2)
WHITE = 255


class Policy(nn.Module):
    """From features to a distribution over one action between -1 and 1."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.layers = mlp((features, 1024, 1024), nn.ReLU).append(nn.Linear(1024, 2))

    def forward(self, x: torch.Tensor) -> distributions.Distribution:
        centre, spread = self.layers(x).chunk(2, -1)
        low, high = LOG_SPREAD
        normal = distributions.Normal(centre, (low + (high - low) / 2 * (spread.tanh() + 1)).exp())
        return distributions.TransformedDistribution(normal, [distributions.TanhTransform(cache_size=1)])


class Brightness(nn.Module):
    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return pixels / WHITE


def from_state() -> Network:
    return Network(Policy(3), lambda count: torch.randn(count, 3))


def from_pixels() -> Network:
    model = nn.Sequential(Brightness())
    for before, stride in ((9, 2), (32, 1), (32, 1), (32, 1)):
        model.extend([nn.Conv2d(before, 32, 3, stride), nn.ReLU()])
    model.extend([nn.Flatten(), nn.Linear(32 * 35 * 35, 50), nn.LayerNorm(50), nn.Tanh(), Policy(50)])
    return Network(model, lambda count: WHITE * images(count, 9, 84, 84).sigmoid())


def painter() -> Network:
    model = nn.Sequential(normed_conv(9, 64, stride=2), nn.ReLU())
    for before, after in itertools.pairwise((64, 64, 128, 256, 512)):
        model.append(residual_stage(before, after, 2, normed_conv(before, after, size=1, stride=2)))
    return Network(model.extend([pooled_head(512, 65), nn.Sigmoid()]), square_images(128, channels=9))
