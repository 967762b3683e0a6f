"""Builds the networks in `nets`, each of which comes with a way to draw its inputs."""

import pkgutil

import torchvision  # noqa: F401  # once before the fork, not in every case
from torch import nn

from compilebench.case import Case
from compilebench.catalog import Entry
from compilebench.errors import UserError
from compilebench.measure.conditioning import condition, switch_off_dropout
from compilebench.measure.workload import Workload
from compilebench_suites.torchbench import nets
from compilebench_suites.torchbench.nets.network import Network


def load(case: Case, entry: Entry) -> Workload:
    network = build(entry, case.pretrained)
    batch_size = (entry.batch and case.batch_size) or 1
    expose_faults(network.model, network.draw(network.calibration_size), case.pretrained)
    return Workload.drawn(network.model, lambda: network.draw(batch_size), batch_size)


def build(entry: Entry, pretrained: bool = False) -> Network:
    """`net` names a function and the other args are its own. --pretrained adds those under `pretrained`."""
    options = dict(entry.args)
    function = pkgutil.resolve_name(f"{nets.__name__}.{options.pop('net')}")
    with_weights = options.pop("pretrained", {})
    if pretrained and not with_weights:
        raise UserError("this model has no weights to download. Run it without --pretrained.")
    network: Network = function(**options, **(with_weights if pretrained else {}))
    return network


def expose_faults(model: nn.Module, sample: object, trained: bool) -> None:
    switch_off_dropout(model.eval())
    if not trained:
        condition(model, sample)
