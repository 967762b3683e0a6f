"""A network under the hooks with which opacus takes each sample's own gradient."""

from dataclasses import replace

from opacus import GradSampleModule

from compilebench_suites.network import Network
from compilebench_suites.torchbench.nets.vision import group_norm_resnet


def resnet(classes: int) -> Network:
    network = group_norm_resnet(classes)
    return replace(network, model=GradSampleModule(network.model))
