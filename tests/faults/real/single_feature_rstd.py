# no report was found | mode: inference | a number for NaN | still present in torch 2.16.0
"""The variance of one element is folded to 0, even if that element is NaN."""

import torch


def normalised(x, rest):
    return torch.native_layer_norm(x, (1,), None, None, 1e-5), rest * 2


def build():
    return normalised, (torch.tensor([torch.nan]), torch.randn(4))
