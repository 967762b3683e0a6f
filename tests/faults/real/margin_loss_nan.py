# no report was found | mode: inference | NaN for a number | still present in torch 2.16.0
"""Eager's hinge drops a NaN score, and the decomposition's keeps it."""

import torch


def loss(scores):
    return torch.nn.functional.multi_margin_loss(scores, torch.tensor([1, 2, 3]))


def build():
    scores = torch.randn(3, 5)
    scores[0, 0] = torch.nan
    return loss, (scores,)
