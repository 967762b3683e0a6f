# https://github.com/pytorch/pytorch/issues/198057 | mode: inference | wrong from the first digit | still present in torch 2.16.0
"""The vector kernel computes a - floor(a / b) * b, where eager uses fmod, which is exact."""

import torch


def phase(time):
    return time % 6.2831855


def build():
    return phase, (torch.rand(64) * 1e7,)
