# https://github.com/pytorch/pytorch/issues/121135 | mode: inference | a result where eager raises | still present in torch 2.16.0
"""A source of the wrong shape is broadcast. Eager refuses it."""

import torch


def accumulate(table, rows):
    return table.index_add(0, torch.tensor([0, 2]), rows)


def build():
    return accumulate, (torch.randn(3, 2), torch.randn(2, 2)), (torch.randn(3, 2), torch.randn(2))
