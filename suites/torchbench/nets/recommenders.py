"""Networks that predict what a user will like."""

import math

import torch
from torch import nn

from compilebench_suites.network import Network
from compilebench_suites.torchbench.nets.layers import mlp

DENSE_FEATURES = 512
TABLES = 8
WIDTH = 64
LOOKUPS = 100  # in each table, for each sample


class Dlrm(nn.Module):
    def __init__(self, rows: int) -> None:
        super().__init__()
        spread = (LOOKUPS * math.sqrt(WIDTH)) ** -0.5  # gives the product of two bags unit size
        self.tables = nn.ModuleList(
            nn.EmbeddingBag.from_pretrained(
                torch.empty(rows, WIDTH).normal_(0, spread), freeze=False, mode="sum", sparse=True
            )
            for _ in range(TABLES)
        )
        self.bottom = mlp((DENSE_FEATURES, 512, WIDTH), nn.ReLU)
        score = nn.Linear(1024, 1)
        score.weight.detach().abs_()  # or the last ReLU could turn a whole batch to zero
        self.top = mlp((WIDTH + math.comb(TABLES + 1, 2), 1024, 1024, 1024), nn.ReLU)
        self.top.extend([score, nn.ReLU()])

    def forward(
        self, dense: torch.Tensor, offsets: torch.Tensor, indices: list[torch.Tensor]
    ) -> torch.Tensor:
        own = self.bottom(dense)
        bags = [table(indices[index], offsets[index]) for index, table in enumerate(self.tables)]
        vectors = torch.stack([own, *bags], 1)
        rows, columns = torch.tril_indices(TABLES + 1, TABLES + 1, -1, device=dense.device)
        score: torch.Tensor = self.top(torch.cat([own, (vectors @ vectors.mT)[:, rows, columns]], 1))
        return score


def dlrm(rows: int) -> Network:
    def draw(count: int) -> object:
        offsets = (torch.arange(count) * LOOKUPS).repeat(TABLES, 1)
        indices = [torch.randint(rows, (count * LOOKUPS,)) for _ in range(TABLES)]
        return torch.rand(count, DENSE_FEATURES), offsets, indices

    return Network(Dlrm(rows), draw)


def autoencoder(items: int) -> Network:
    widths = (items, 512, 512, 1024)
    model = nn.Sequential(mlp(widths, nn.SELU), nn.Dropout(0.8), mlp(widths[::-1], nn.SELU))
    return Network(model, lambda count: torch.randn(count, items))
