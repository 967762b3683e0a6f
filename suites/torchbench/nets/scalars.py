"""Tiny models of single numbers, where the cost of a call is nearly all overhead."""

import torch
from torch import nn

from compilebench_suites.network import Network
from compilebench_suites.torchbench.nets.layers import mlp


class LookedUpGain(nn.Module):
    """Its gain is a Python number, summed from a table one data-dependent index at a time."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1))

    def forward(self, x: torch.Tensor, indices: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
        gain: float = 0
        for index in indices.tolist():
            # Dynamo learns the range of a data-dependent number from these.
            assert index >= 0
            assert index < len(table)
            gain += table[index].item()
        return x * self.weight * gain


def pair_potential() -> Network:
    model = mlp((1, 16, 16, 16, 16), nn.Tanh).append(nn.Linear(16, 1))
    return Network(model, lambda count: torch.empty(count, 1).uniform_(0.5, 1))


def looked_up_gain(lookups: int) -> Network:
    def draw(count: int) -> object:
        indices, table = (torch.randint(lookups, (lookups,), dtype=torch.int32) for _ in range(2))
        return torch.randn(count), indices, table

    return Network(LookedUpGain(), draw)
