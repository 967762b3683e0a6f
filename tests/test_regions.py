"""--regions: which blocks it finds, and that they share one graph."""

import pytest
from conftest import PLANTED
from torch import nn

from compilebench.worker.compile import regions

TRANSFORMER = """
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 16), nn.Linear(16, 8)

    def forward(self, x):
        return x + self.down(self.up(x).tanh())

def build():
    return nn.Sequential(nn.Linear(4, 8), *(Block() for _ in range(12))), torch.randn(2, 4)
"""


class Block(nn.Sequential):
    def __init__(self, width):
        super().__init__(nn.Linear(width, width), nn.ReLU())


class Stage(nn.Sequential):
    pass


def plain(width):
    return nn.Sequential(nn.Linear(width, width), nn.ReLU())


@pytest.mark.parametrize(
    ("model", "wanted", "paths"),
    [
        (nn.Sequential(Stage(Block(2), Block(2)), Stage(Block(4))), "auto", ["0.0", "0.1", "1.0"]),
        (nn.Sequential(Stage(Block(2), Block(2)), Stage(Block(4))), "Stage", ["0", "1"]),
        (nn.Sequential(plain(2), plain(2), plain(4)), "auto", ["0", "1"]),
        (nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), "auto", []),
    ],
)
def test_the_outermost_modules_that_repeat_are_the_blocks(model, wanted, paths):
    assert regions.find(model, wanted) == [model.get_submodule(path) for path in paths]


def test_twelve_blocks_share_a_graph_in_which_a_fault_still_shows(cli, tmp_path):
    (tmp_path / "net.py").write_text(TRANSFORMER)
    backends = "--backend", "aot_eager", "--backend", f"{PLANTED}:halved_gradient"
    regional = "--regions", "auto", "--regions", "Blok"
    rows = cli("run", "--model", "net.py:build", "--training", "--accuracy", *backends, *regional).rows
    assert [row["status"] for row in rows] == ["pass", "skipped", "fail_accuracy", "skipped"]
    assert rows[0]["graphs"] == "1" and "Did you mean Block" in rows[1]["reason"]
