import pytest
import torch
from cases import result_of
from torch import nn
from torch.utils.checkpoint import checkpoint

from compilebench.catalog.suites import installed
from compilebench.records.case import Case
from compilebench.worker.check.calls import prepared
from compilebench.worker.check.runner import Runner
from compilebench.worker.perf import flops
from compilebench.worker.state.workload import Workload
from compilebench_suites.torchvision import loader


def count(model, *inputs, mode="inference"):
    case = Case(suite="s", name="m", mode=mode)
    with prepared(Workload.of(model, [inputs]), case) as workload:
        return flops.Tally().work(Runner(case, workload))


def test_resnet18_has_its_published_size():
    model = loader.build("resnet18", installed("torchvision").entry("resnet18")).model
    work = count(model, torch.randn(1, 3, 224, 224))
    assert work.flops / 2 == pytest.approx(1.814e9, rel=1e-3)
    assert work.by_module["conv1"] == 2 * 64 * 3 * 7 * 7 * 112 * 112


def test_attention_on_a_cpu_is_counted():
    query = torch.randn(2, 3, 5, 8)
    assert (
        count(nn.functional.scaled_dot_product_attention, query, query, query).flops == 4 * 2 * 3 * 5 * 5 * 8
    )


@pytest.mark.parametrize(("module", "gates"), [(nn.LSTM, 4), (nn.GRU, 3)])
def test_fused_recurrent_layers_are_counted(module, gates):
    assert count(module(6, 10), torch.randn(7, 2, 6)).flops == 2 * 7 * 2 * gates * 10 * (6 + 10)


def test_a_training_step_costs_three_forward_passes():
    model, images = nn.Conv2d(8, 8, 3, groups=4), torch.randn(2, 8, 9, 9)
    assert count(model, images, mode="training").flops == 3 * count(model, images).flops


def test_a_forward_pass_that_differentiates_is_counted(x):
    layer = nn.Linear(8, 3).requires_grad_(False)
    assert count(torch.func.grad(lambda data: layer(data).tanh().sum()), x).flops == 2 * (2 * 4 * 8 * 3)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Sequential(nn.Conv1d(6, 6, 3, groups=6), nn.Linear(6, 4)),
        nn.Sequential(nn.Linear(8, 8), nn.LSTM(8, 10)),
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),  # which is one operator unless told
    ],
)
def test_a_count_during_a_catalog_models_reference_equals_a_separate_one(layer):
    workload = Workload.drawn(layer, lambda: torch.randn(2, 6, 8), 2)
    assert result_of(workload).work == count(layer, torch.randn(2, 6, 8))


@pytest.mark.parametrize("checkpointed", [False, True])
def test_each_operator_of_a_training_step_is_charged_to_one_module(checkpointed, x):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.branches = nn.ModuleList(nn.Linear(8, 8) for _ in range(2))
            self.head = nn.Linear(8, 16)

        def forward(self, x):
            y = self.branches[0](x) * self.branches[1](x)
            return (
                checkpoint(lambda y: self.head(y).tanh(), y, use_reentrant=False)
                if checkpointed
                else self.head(y)
            )

    forward = 2 * 4 * 8 * 8
    work = count(Net(), x, mode="training")
    branches = {"branches": 6 * forward, "branches.0": 3 * forward, "branches.1": 3 * forward}
    assert work.by_module == {**branches, "head": (3 + checkpointed) * 2 * forward}
    assert work.flops == work.by_module["branches"] + work.by_module["head"]


@pytest.mark.parametrize("mode", ["inference", "training"])
@pytest.mark.parametrize("activation", [nn.ReLU, nn.GELU])
def test_the_count_needs_no_run_of_its_own(mode, activation, monkeypatch):
    model = nn.Sequential(nn.Conv2d(4, 4, 3, groups=4), activation(), nn.Conv2d(4, 6, 1), nn.Linear(4, 5))
    images = torch.randn(2, 4, 6, 6)
    separate = count(model, images, mode=mode)
    monkeypatch.setattr(Runner, "step_under", None)
    assert result_of(Workload.of(model, [images]), mode=mode).work == separate


def test_counting_leaves_the_reference_on_the_branch_that_was_taken(x):
    weight = torch.randn(8, 8)

    def model(x):
        return torch.cond(x.abs().sum() < 0, lambda x: x @ weight, lambda x: 1.001 * x @ weight, (x,))

    result = result_of(Workload.of(model, [x]))
    assert (result.status, result.reference, result.work.flops) == ("pass", "float64", 2 * 4 * 8 * 8)
    assert result.sensitivity < 1e-4
