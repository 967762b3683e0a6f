"""Networks that turn one image into another."""

import functools
import itertools
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

from compilebench_suites.network import Network, square_images
from compilebench_suites.samples import images
from compilebench_suites.torchbench.nets.layers import Residual, normed_conv

ATTRIBUTES = 5
Layer = Callable[..., nn.Module]


class Attributed(nn.Module):
    """Gives a generator the wanted attributes as further channels of the image."""

    def __init__(self, generator: nn.Module) -> None:
        super().__init__()
        self.generator = generator

    def forward(self, image: torch.Tensor, attributes: torch.Tensor) -> torch.Tensor:
        planes = attributes[:, :, None, None].expand(-1, -1, *image.shape[2:])
        translated: torch.Tensor = self.generator(torch.cat([image, planes], 1))
        return translated


class Detour(nn.Module):
    """One level of a U-Net: its input, joined with what `inner` makes of that at half the resolution."""

    def __init__(self, *inner: nn.Module) -> None:
        super().__init__()
        upsample = nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)
        self.inner = nn.Sequential(nn.MaxPool2d(2), *inner, upsample)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        coarse = self.inner(x)
        # Pooling drops the last row or column of an odd size.
        return torch.cat([x, functional.pad(coarse, (0, x.shape[3] % 2, 0, x.shape[2] % 2))], 1)


def stargan() -> Network:
    generator = _generator(
        3 + ATTRIBUTES,
        blocks=6,
        conv=lambda before, after, size: nn.Conv2d(before, after, size, padding=size // 2, bias=False),
        down=functools.partial(nn.Conv2d, kernel_size=4, bias=False),
        up=functools.partial(nn.ConvTranspose2d, kernel_size=4, bias=False),
        norm=functools.partial(nn.InstanceNorm2d, affine=True, track_running_stats=True),
    )
    return Network(
        Attributed(generator),
        lambda count: (images(count, 3, 128, 128), torch.rand(count, ATTRIBUTES).round()),
    )


def cyclegan() -> Network:
    generator = _generator(
        3,
        blocks=9,
        conv=lambda before, after, size: nn.Sequential(
            nn.ReflectionPad2d(size // 2), nn.Conv2d(before, after, size)
        ),
        down=functools.partial(nn.Conv2d, kernel_size=3),
        up=functools.partial(nn.ConvTranspose2d, kernel_size=3, output_padding=1),
        norm=nn.InstanceNorm2d,
    )
    return Network(generator, square_images(256), calibration_size=1)


def unet(height: int, width: int) -> Network:
    level = _conv_pair(512, 512, 512)
    for before, own, after in ((256, 512, 256), (128, 256, 128), (64, 128, 64), (3, 64, 64)):
        level = nn.Sequential(_conv_pair(before, own, own), Detour(level), _conv_pair(2 * own, own, after))
    model = level.append(nn.Conv2d(64, 2, 1))
    return Network(model, lambda count: images(count, 3, height, width), calibration_size=1)


def _generator(channels: int, blocks: int, conv: Layer, down: Layer, up: Layer, norm: Layer) -> nn.Module:
    def activated(layer: nn.Module, width: int) -> nn.Module:
        return nn.Sequential(layer, norm(width), nn.ReLU(inplace=True))

    def resampling(layer: Layer, *widths: int) -> list[nn.Module]:
        return [activated(layer(*pair, stride=2, padding=1), pair[1]) for pair in itertools.pairwise(widths)]

    return nn.Sequential(
        activated(conv(channels, 64, 7), 64),
        *resampling(down, 64, 128, 256),
        *(Residual(activated(conv(256, 256, 3), 256), conv(256, 256, 3), norm(256)) for _ in range(blocks)),
        *resampling(up, 256, 128, 64),
        conv(64, 3, 7),
        nn.Tanh(),
    )


def _conv_pair(*widths: int) -> nn.Sequential:
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*(normed_conv(*pair, bias=True).append(nn.ReLU(inplace=True)) for pair in pairs))
