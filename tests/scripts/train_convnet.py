"""A sound script with Adam, batch norm, ReLUs, dropout, a scheduler and an evaluation."""

import argparse
import os

import torch
import torch.nn.functional as F
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=10**6)
parser.add_argument("--unseeded", action="store_true")
parser.add_argument("--by-hand", action="store_true")
args = parser.parse_args()

model = nn.Sequential(
    *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.1), nn.MaxPool2d(2)),
    *(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU()),
    *(nn.Flatten(), nn.Dropout(0.2), nn.Linear(8 * 6 * 6, 4)),
)
generator = torch.Generator().manual_seed(int.from_bytes(os.urandom(4))) if args.unseeded else None
if not args.by_hand:
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.8)
for step in range(args.steps):
    x = torch.randn(16, 3, 12, 12, generator=generator)
    model.zero_grad()
    F.cross_entropy(model.train()(x), x[:, 0, 0, :4].argmax(1)).backward()
    with torch.no_grad():
        if args.by_hand:
            for parameter in model.parameters():
                parameter -= 0.01 * parameter.grad
        else:
            optimizer.step()
            scheduler.step()
        if step % 1000 == 2:
            print(model.eval()(x).mean())
