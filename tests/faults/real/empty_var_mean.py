# https://github.com/pytorch/pytorch/issues/197108 | mode: inference | 0 for NaN | still present in torch 2.16.0
"""The mean of no elements is 0, where eager and torch.mean give NaN."""

import torch


def statistics(selected, rest):
    return torch.var_mean(selected), rest.sum(1)


def build():
    return statistics, (torch.randn(0), torch.randn(4, 8))
