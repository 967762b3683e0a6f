"""Builds timm models and the images that they are called on."""

import timm
import torch
from timm.data import resolve_model_data_config
from timm.layers import DropBlock2d, DropPath
from torch.nn import functional

from compilebench.case import Case
from compilebench.measure.conditioning import condition, switch_off_dropout
from compilebench.measure.workload import CHECKED_CALLS, Workload

CALIBRATION_IMAGES = 4
PATTERN_SIZES = (1, 4, 16, 64)


def names() -> list[str]:
    return [*timm.list_models(), *timm.list_pretrained()]


def knows(name: str) -> bool:
    return timm.is_model_pretrained(name) if "." in name else timm.is_model(name)


def load(case: Case) -> Workload:
    assert case.batch_size
    model = timm.create_model(case.name, pretrained=case.pretrained).eval()
    switch_off_dropout(model)
    for module in model.modules():
        if isinstance(module, DropPath | DropBlock2d):
            module.drop_prob = 0.0
    size = resolve_model_data_config(model, use_test_size=not case.training)["input_size"]
    if not case.pretrained:
        condition(model, (images(CALIBRATION_IMAGES, *size),))
    return Workload.of(model, [(images(case.batch_size, *size),) for _ in range(CHECKED_CALLS)], varied=True)


def images(count: int, channels: int, height: int, width: int) -> torch.Tensor:
    """Random pictures with structure at every scale. White noise all looks alike after global pooling."""
    batch = 0.4 * torch.randn(count, channels, height, width)
    for cells in PATTERN_SIZES:
        pattern = torch.randn(count, channels, cells, cells) * (0.3 + 0.5 * torch.rand(count, 1, 1, 1))
        batch += functional.interpolate(pattern, size=(height, width), mode="bilinear")
    return batch
