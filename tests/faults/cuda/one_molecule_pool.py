# https://github.com/pytorch/pytorch/issues/191571
"""Expected on CUDA: with a single group, the totals are read before they are added up, so they come out as
zeros.
"""

import torch


class GroupTotals(torch.nn.Module):
    def forward(self, charges, group):
        totals = charges.new_zeros(1, charges.shape[1]).scatter_add_(
            0, group[:, None].expand_as(charges), charges
        )
        return totals.index_select(0, group)


def build():
    torch.manual_seed(7)
    return GroupTotals(), (torch.randn(12, 4), torch.zeros(12, dtype=torch.long))
