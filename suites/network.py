"""A network with a way to draw its inputs, which is all that most catalogs need to name."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from compilebench.catalog.api import Case, Entry, UserError, Workload, condition, switch_off_dropout
from compilebench_suites.samples import CALIBRATION_IMAGES, images

Draw = Callable[[int], object]  # from a batch size to one call's inputs, different each time


@dataclass(frozen=True)
class Network:
    model: nn.Module
    draw: Draw
    calibration_size: int = CALIBRATION_IMAGES  # 1 where a single input is already large


def square_images(side: int, channels: int = 3) -> Draw:
    return lambda count: images(count, channels, side, side)


def load_network(package: str, case: Case, entry: Entry) -> Workload:
    return workload_of(build_network(package, entry, case.pretrained), case, entry)


def workload_of(network: Network, case: Case, entry: Entry) -> Workload:
    batch_size = (entry.batch and case.batch_size) or 1
    expose_faults(network.model, network.draw(network.calibration_size), case.pretrained)
    return Workload.drawn(network.model, lambda: network.draw(batch_size), batch_size)


def build_network(package: str, entry: Entry, pretrained: bool = False) -> Network:
    """`net` names a function and the other args are its own. --pretrained adds those under `pretrained`."""
    options = dict(entry.args)
    name = options.pop("net")
    function = pkgutil.resolve_name(f"{package}{'.' if ':' in name else ':'}{name}")
    with_weights = options.pop("pretrained", {})
    refuse_pretrained(pretrained and not with_weights)
    network: Network = function(**options, **(with_weights if pretrained else {}))
    return network


def refuse_pretrained(asked: bool) -> None:
    if asked:
        raise UserError("this model has no weights to download. Run it without --pretrained.")


def expose_faults(model: nn.Module, sample: object, trained: bool) -> None:
    switch_off_dropout(model.eval())
    if not trained:
        condition(model, sample)
