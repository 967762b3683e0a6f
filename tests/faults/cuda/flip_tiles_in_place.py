# https://github.com/pytorch/pytorch/issues/198280
"""Expected on CUDA (2.10+): a race; a small share of the elements is wrong, and not the same ones each
call.
"""

import torch


class FlipTiles(torch.nn.Module):
    def forward(self, tiles):
        tiles[:] = tiles.mT.clone()
        return tiles


def build():
    torch.manual_seed(1)
    return FlipTiles(), (torch.randn(90000, 5, 5),)
