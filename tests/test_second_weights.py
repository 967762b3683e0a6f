import pytest
import torch
import torch.nn.functional as F
from faults import planted
from torch import nn

from compilebench import check


def deep():
    blocks = [
        layer for _ in range(24) for layer in (nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU())
    ]
    stem = nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.AvgPool2d(3, 2, ceil_mode=True)
    return nn.Sequential(*stem, *blocks), (torch.randn(2, 3, 96, 96),)


def short_changes_the_last_window(gm, example_inputs):
    def call(target, args, kwargs):
        right, by_nine = target(*args, **kwargs), F.avg_pool2d(args[0], 3, 2, 0, True, True, 9)
        return right.detach() + (by_nine - by_nine.detach())

    return planted.rewrite(gm, planted._nodes(gm, "avg_pool2d"), call)


@pytest.mark.parametrize(
    ("backend", "status"),
    [(planted.rounding_noise, "pass"), (short_changes_the_last_window, "fail_accuracy")],
)
def test_a_gradient_fault_is_seen_under_the_noise_of_relus(backend, status):
    result = check(deep, backend=backend, training=True)
    assert result.status == status
    assert result or result.wrong.reweighted
