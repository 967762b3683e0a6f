"""Models that need only torch, and are wide enough for a GPU to use its tensor cores."""

import torch
import torch.nn.functional as F
from torch import nn


def convnet() -> tuple[nn.Module, tuple[torch.Tensor]]:
    model = nn.Sequential(
        nn.Conv2d(16, 64, 3),
        nn.BatchNorm2d(64),
        nn.GELU(),
        nn.Conv2d(64, 64, 3),
        nn.GELU(),
        nn.Conv2d(64, 32, 3),
        nn.BatchNorm2d(32),
        nn.GELU(),
        nn.AvgPool2d(5),
        nn.Flatten(),
        nn.Linear(128, 16),
    )
    for module in model:
        if isinstance(module, nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.1)
        elif isinstance(module, nn.Conv2d):  # at the default scale, the biases drown the input
            nn.init.kaiming_normal_(module.weight)
    return model, (torch.randn(4, 16, 16, 16),)


class Encoder(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.head = nn.Linear(width, 32)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        query, key, value = self.qkv(tokens).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        return self.head(self.mlp(self.norm(tokens + self.merge(attended))))


def encoder() -> tuple[nn.Module, tuple[torch.Tensor]]:
    return Encoder(128, 4), (torch.randn(2, 32, 128),)


def tiny() -> tuple[nn.Module, tuple[torch.Tensor]]:
    """One matrix product, so that autotuning is short."""
    return nn.Sequential(nn.Linear(32, 32), nn.GELU()), (torch.randn(16, 32),)


def wide() -> tuple[nn.Module, tuple[torch.Tensor]]:
    """Its one large activation takes 134 MB, and all else under 10."""
    return nn.Sequential(nn.Linear(64, 8192), nn.GELU(), nn.Linear(8192, 64)), (torch.randn(4096, 64),)
