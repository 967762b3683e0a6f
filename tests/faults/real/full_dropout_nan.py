# no report was found | mode: inference | 0 for NaN | still present in torch 2.16.0
"""With p=1 eager multiplies by zero, which keeps a NaN. Compiled, the product is folded to zeros."""

import torch


def masked(x, y):
    return torch.nn.functional.dropout(x, p=1.0, training=True) + y


def build():
    x = torch.randn(4, 8)
    x[0, 0] = torch.nan
    return masked, (x, torch.randn(4, 8))
