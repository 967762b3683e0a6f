"""Graph networks from torch-geometric."""

import torch
from torch_geometric.nn import models

from compilebench_suites.network import Network

WIDTH = 64
NODES = 10_000
EDGES = 200_000


def message_passing(architecture: str) -> Network:
    model = getattr(models, architecture)(WIDTH, WIDTH, num_layers=3)
    return Network(model, lambda _: (torch.randn(NODES, WIDTH), torch.randint(NODES, (2, EDGES))))
