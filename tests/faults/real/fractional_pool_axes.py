# https://github.com/pytorch/pytorch/pull/183628 | mode: inference | other windows | still present in torch 2.16.0
"""The random offsets of the first and last axis are swapped, as is right only in two dimensions."""

import torch


def pool(volume, offsets):
    return torch.nn.functional.fractional_max_pool3d(volume, 2, output_size=4, _random_samples=offsets)


def build():
    return pool, (torch.randn(1, 4, 9, 9, 9), torch.rand(1, 4, 3))
