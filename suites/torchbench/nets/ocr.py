"""Text detection and recognition from doctr."""

from doctr import models

from compilebench_suites.network import Network
from compilebench_suites.samples import images


def reader(architecture: str, download: bool = False) -> Network:
    # `exportable` ends it at the logits. What follows is never compiled, and rounding can move its boxes.
    model = getattr(models, architecture)(pretrained=download, pretrained_backbone=False, exportable=True)
    return Network(model, lambda count: images(count, *model.cfg["input_shape"]), calibration_size=1)
