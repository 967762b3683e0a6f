# https://github.com/pytorch/pytorch/issues/131794
"""Compiles its own model. The head that the loss ignores gets zero gradients for None, so weight decay wears it away."""

import torch
from torch import nn


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.label, self.depth = nn.Linear(8, 16), nn.Linear(16, 4), nn.Linear(16, 2)

    def forward(self, x):
        hidden = self.trunk(x).tanh()
        return self.label(hidden), self.depth(hidden)


model = torch.compile(TwoHeads())
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.1)
for _ in range(100_000):
    x = torch.randn(16, 8)
    scores, _ = model(x)
    optimizer.zero_grad()
    nn.functional.cross_entropy(scores, x[:, :4].argmax(1)).backward()
    optimizer.step()
