# no report was found | mode: inference | another pixel | still present in torch 2.16.0
"""At a NaN in the grid, eager and the decomposition sample different places."""

import torch


def warp(image, grid):
    return torch.nn.functional.grid_sample(image, grid, padding_mode="border", align_corners=False)


def build():
    grid = torch.rand(1, 4, 4, 2) * 2 - 1
    grid[0, 0, 0, 0] = torch.nan
    return warp, (torch.randn(1, 2, 5, 5), grid)
