# https://github.com/pytorch/pytorch/issues/186577
"""A control. Reported as wrong, but probably only rounding blown up near zero: the right verdict would be
pass.
"""

import torch
import torch.nn.functional as F


class InverseMagnitude(torch.nn.Module):
    def forward(self, rows):
        return 1 / (F.layer_norm(rows, (96,)).abs() + 1e-6)


def build():
    torch.manual_seed(5)
    return InverseMagnitude(), (torch.randn(80, 96),)
