"""Builds the networks in `nets`."""

from functools import partial

from compilebench_suites.network import load_network
from compilebench_suites.torchaudio import nets

load = partial(load_network, nets.__name__)
