"""Builds torchvision's models, at the image size that their weights are evaluated on."""

from typing import Any

from torchvision import models
from torchvision.ops import StochasticDepth

from compilebench.catalog.api import Case, Entry, Workload
from compilebench_suites.network import Network, square_images, workload_of


def load(case: Case, entry: Entry) -> Workload:
    return workload_of(build(case.name, entry, case.pretrained), case, entry)


def build(name: str, entry: Entry, pretrained: bool = False) -> Network:
    options: dict[str, Any] = dict(entry.args)
    side = options.pop("side")
    if entry.kind == "segmentation":  # whose backbone would be downloaded unasked
        options["weights_backbone"] = None
    # The first weights are the ones that `side` is for.
    chosen = {"weights": next(iter(models.get_model_weights(name)))} if pretrained else options
    model = models.get_model(name, **chosen)
    for module in model.modules():
        if isinstance(module, StochasticDepth):
            module.p = 0.0
    return Network(model, square_images(side), calibration_size=2 if side > 300 else 4)
