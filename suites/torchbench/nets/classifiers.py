"""Small convolutional networks that label an image."""

import itertools

import torch
from torch import nn

from compilebench_suites.network import Network, square_images
from compilebench_suites.torchbench.nets.layers import normed_conv, pooled_head, residual_stage

GROWTH = 16


class Grow(nn.Module):
    """Puts new channels in front of those that it is given."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.new = nn.Sequential(_preactivated(width, 2 * GROWTH, 1), _preactivated(2 * GROWTH, GROWTH, 3))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.new(x), x], 1)


def cifar_resnet() -> Network:
    model = nn.Sequential(normed_conv(3, 16), nn.ReLU(), residual_stage(16, 16, 3, None))
    for width in (16, 32):
        model.append(residual_stage(width, 2 * width, 3, nn.Conv2d(width, 2 * width, 1, 2)))
    return Network(model.append(pooled_head(64, 10)), square_images(32))


def cifar_densenet() -> Network:
    width = 2 * GROWTH
    model = nn.Sequential(nn.Conv2d(3, width, 3, padding=1))
    for index in range(24):
        if index and index % 6 == 0:
            model.extend([_preactivated(width, width // 2, 1), nn.AvgPool2d(2)])
            width //= 2
        model.append(Grow(width))
        width += GROWTH
    model.extend([nn.BatchNorm2d(width), nn.ReLU(), pooled_head(width, 10)])
    return Network(model, square_images(32))


def omniglot(running_statistics: bool) -> Network:
    model = nn.Sequential()
    for before in (1, 64, 64):
        norm = nn.BatchNorm2d(64, momentum=1, track_running_stats=running_statistics)
        model.extend([nn.Conv2d(before, 64, 3), norm, nn.ReLU(inplace=True), nn.MaxPool2d(2)])
    return Network(model.extend([nn.Flatten(), nn.Linear(64, 5)]), square_images(28, channels=1))


def discriminator() -> Network:
    model = nn.Sequential()
    for before, after in itertools.pairwise((3, 64, 128, 256, 512)):
        norm = [nn.BatchNorm2d(after)] if len(model) else []
        model.extend([nn.Conv2d(before, after, 4, 2, 1, bias=False), *norm, nn.LeakyReLU(0.2, inplace=True)])
    return Network(model.extend([nn.Conv2d(512, 1, 4, bias=False), nn.Sigmoid()]), square_images(64))


def _preactivated(before: int, after: int, size: int) -> nn.Sequential:
    conv = nn.Conv2d(before, after, size, padding=size // 2, bias=False)
    return nn.Sequential(nn.BatchNorm2d(before), nn.ReLU(), conv)
