"""Builds timm models and the images that they are called on."""

import timm
from timm.data import resolve_model_data_config
from timm.layers import DropBlock2d, DropPath

from compilebench.catalog.api import Case, Entry, Workload, condition, switch_off_dropout
from compilebench_suites.samples import CALIBRATION_IMAGES, images
from compilebench_suites.timm import families


def names() -> list[str]:
    return [*timm.list_models(), *timm.list_pretrained()]


def zoo() -> dict[str, Entry]:
    members = families.smallest(families.recorded())
    return {member.name: Entry(kind=family, params=member.params) for family, member in members.items()}


def knows(name: str) -> bool:
    return timm.is_model_pretrained(name) if "." in name else timm.is_model(name)


def load(case: Case, entry: Entry) -> Workload:
    batch_size = case.batch_size or 1
    model = timm.create_model(entry.args.get("architecture", case.name), pretrained=case.pretrained).eval()
    switch_off_dropout(model)
    for module in model.modules():
        if isinstance(module, DropPath | DropBlock2d):
            module.drop_prob = 0.0
    size = resolve_model_data_config(model, use_test_size=not case.training)["input_size"]
    if not case.pretrained:
        condition(model, images(CALIBRATION_IMAGES, *size))
    return Workload.drawn(model, lambda: images(batch_size, *size), batch_size)
