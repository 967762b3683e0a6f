"""Builds the networks in `nets`."""

from functools import partial

import torchvision  # noqa: F401  # once before the fork, not in every case

from compilebench_suites.network import build_network, load_network
from compilebench_suites.torchbench import nets

build = partial(build_network, nets.__name__)
load = partial(load_network, nets.__name__)
