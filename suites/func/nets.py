"""Small models with smooth activations, so that their second derivatives are not zero."""

from types import MappingProxyType

import torch
from torch import nn

from compilebench_suites.network import Network, square_images

CLASSES = 10


class Block(nn.Module):
    """Attention is written out, because torch's fused kernels have no second derivative."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width, bias=False))
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        query, key, value = self.project(tokens).chunk(3, dim=-1)
        tokens = tokens + (query @ key.mT / key.shape[-1] ** 0.5).softmax(-1) @ value
        return tokens + self.mlp(tokens)  # type: ignore[no-any-return]


def mlp() -> Network:
    layers = nn.Linear(32, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, CLASSES)
    return Network(nn.Sequential(*layers), lambda count: torch.randn(count, 32))


def cnn() -> Network:
    features = nn.Conv2d(1, 8, 3, padding=1), nn.Tanh(), nn.Conv2d(8, 16, 3, stride=2, padding=1), nn.Tanh()
    return Network(
        nn.Sequential(*features, nn.Flatten(), nn.Linear(16 * 4 * 4, CLASSES)), square_images(8, 1)
    )


def transformer() -> Network:
    model = nn.Sequential(Block(16), nn.Flatten(), nn.Linear(6 * 16, CLASSES))
    return Network(model, lambda count: torch.randn(count, 6, 16))


NETS = MappingProxyType({net.__name__: net for net in (mlp, cnn, transformer)})
