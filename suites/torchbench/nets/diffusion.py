"""Denoisers from diffusers."""

from typing import Any

import diffusers
import torch

from compilebench_suites.network import Network
from compilebench_suites.samples import images

STEPS = 1000


def unet(side: int, config: dict[str, Any]) -> Network:
    architecture: Any = diffusers.UNet2DConditionModel

    def draw(count: int) -> object:
        prompt = torch.randn(count, 1, config["cross_attention_dim"])
        return images(count, 4, side, side), torch.randint(STEPS, (count,)).float(), prompt

    return Network(architecture(**config), draw, calibration_size=1)
