# https://github.com/pytorch/pytorch/issues/198183 | mode: inference | 100% relative error | still present in torch 2.16.0
"""The vector kernel's approximation has an absolute error of 1e-7, however small the result is."""

import torch


def mass(distance):
    return torch.erf(distance)


def build():
    return mass, (torch.randn(64) * 1e-8,)
