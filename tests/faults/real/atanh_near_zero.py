# https://github.com/pytorch/pytorch/issues/198183 | mode: inference | 100% relative error | still present in torch 2.16.0
"""The vector kernel takes the logarithm of (1 + x) / (1 - x), which has rounded to 1."""

import torch


def rapidity(speed):
    return torch.atanh(speed)


def build():
    return rapidity, (torch.randn(64) * 1e-8,)
