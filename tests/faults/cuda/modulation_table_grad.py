# https://github.com/pytorch/pytorch/issues/193061
# mode: training
"""Expected on CUDA (2.10+): part of the table's gradient is never written. It needs many rows (about 64 MB
an activation).
"""

import torch
import torch.nn.functional as F

WIDTH = 1024


class TwoModulatedNorms(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(1, 4, WIDTH) * 0.1)

    def forward(self, tokens):
        offset_a, gain_a, offset_b, gain_b = self.table.chunk(4, dim=1)
        tokens = F.layer_norm(tokens, (WIDTH,)) * (1 + gain_a) + offset_a
        return F.layer_norm(tokens, (WIDTH,)) * (1 + gain_b) + offset_b


def build():
    torch.manual_seed(2)
    return TwoModulatedNorms(), (torch.randn(1, 16384, WIDTH),)
