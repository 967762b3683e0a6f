"""Networks from torchvision."""

import functools

from torch import nn
from torchvision import models
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from compilebench_suites.network import Network, square_images
from compilebench_suites.samples import images

COCO_CLASSES = 91


def classifier(architecture: str, weights: str | None = None) -> Network:
    return Network(models.get_model(architecture, weights=weights), square_images(224))


def group_norm_resnet(classes: int) -> Network:
    model = models.resnet18(num_classes=classes, norm_layer=functools.partial(nn.GroupNorm, 32))
    return Network(model, square_images(32))


def mask_rcnn(weights: str | None = None) -> Network:
    if weights:
        model = models.detection.maskrcnn_resnet50_fpn(weights=weights)
    else:  # where that function would not freeze the batch norms
        backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None)
        model = models.detection.MaskRCNN(backbone, COCO_CLASSES)
    return Network(model, lambda count: (list(images(count, 3, 426, 640).sigmoid()),), calibration_size=1)
