"""Training steps, integer outputs, mixed precision, refused calls and edge cases."""

import functools

import pytest
import torch
import torch.nn.functional as F
from faults import planted
from torch import nn

from compilebench import check


def training_step(kind=torch.optim.Adam):
    net = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.Tanh(), nn.Linear(16, 3))
    optimizer = kind(net.parameters(), lr=0.01)

    def step(x, y):
        optimizer.zero_grad()
        loss = F.mse_loss(net(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        return loss

    return step, (torch.randn(32, 8), torch.randn(32, 3))


@pytest.mark.parametrize(("kind", "training"), [(torch.optim.Adam, False), (torch.optim.AdamW, True)])
def test_a_whole_training_step_passes(kind, training):
    assert check(lambda: training_step(kind), training=training)


@pytest.mark.parametrize("training", [False, True])
def test_a_fault_in_a_steps_own_backward_pass_is_caught(training):
    def backend(graph, examples):
        return planted.halved_gradient(graph, examples) if planted._find(graph, "linear") else graph.forward

    assert check(training_step, backend=backend, training=training).status == "fail_accuracy"


@pytest.mark.parametrize("fault", ["1% off", "stale"])
def test_a_wrong_step_size_is_caught(fault):
    def backend(graph, examples):
        first = {}

        def call(target, args, kwargs):
            if fault == "stale":
                return first.setdefault(args[0], target(*args, **kwargs))
            return target(*args, **kwargs) * 0.999

        powers = [node for node in planted._find(graph, "pow") if isinstance(node.args[0], float)]
        return planted.rewrite(graph, [node for node in powers if node.args[0] == 0.9], call)

    assert check(training_step, backend=backend).status == "fail_accuracy"


def test_nothing_to_train_is_still_an_error():
    assert (
        check(lambda x: (x > 0).sum(), torch.randn(4), backend="eager", training=True).status
        == "eager_fail_to_run"
    )


def test_the_sensitivity_of_integers_is_true():
    torch.manual_seed(0)
    head = nn.Linear(16, 50)
    result = check(lambda x: head(x).argmax(-1), torch.randn(12, 16), backend=planted.faithful)
    assert result.sensitivity >= 0.1
    assert "logits" in result.notes[0]
    exact = check(lambda x: x.argmax(-1), torch.randn(12, 16), backend=planted.faithful)
    assert (exact.sensitivity, exact.notes) == (0, ())


class Island(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.gate = nn.Linear(32, 32), nn.Linear(32, 8)

    def forward(self, x):
        hidden = self.body(x).tanh()
        with torch.autocast("cpu", enabled=False):
            return self.gate(hidden.float())


@pytest.mark.parametrize("dtype", ["amp-bfloat16", "amp-float16"])
@pytest.mark.parametrize(("autocast", "status"), [("same_as_forward", "fail_accuracy"), ("off", "pass")])
def test_a_float32_layer_must_have_a_float32_backward(dtype, autocast, status):
    with torch._functorch.config.patch(backward_pass_autocast=autocast):
        result = check(
            lambda: (Island(), torch.randn(16, 32)), backend="aot_eager", training=True, dtype=dtype
        )
    assert result.status == status


@pytest.mark.parametrize("training", [False, True])
def test_a_call_that_eager_refuses_must_be_refused(training):
    def lenient(graph, examples):
        nodes = planted._nodes(graph, "binary_cross_entropy")
        return planted.rewrite(graph, nodes, lambda f, a, k: f(a[0], a[1].clamp(0, 1), **k))

    head, x, labels = nn.Linear(12, 3), torch.randn(8, 12), torch.rand(8, 3)
    arguments = lambda x, y: F.binary_cross_entropy(head(x).sigmoid(), y), (x, labels), (x, labels - 1)
    result = check(*arguments, backend=lenient, training=training)
    assert (result.status, result.wrong.call) == ("fail_accuracy", 1)
    assert check(*arguments, backend=planted.faithful, training=training).status == "eager_fail_to_run"


EDGES = {
    "a batch of 0": lambda x: len(x) == 0,
    "a batch of 1": lambda x: len(x) == 1,
    "zeros": lambda x: not x.any(),
    "negative values": lambda x: (x < 0).all(),
    "values near the dtype's largest": lambda x: x.abs().max() > 1e36,
    "values near the dtype's smallest": lambda x: 0 < x.abs().max() < 1e-36,
    "a NaN": lambda x: x.isnan().any(),
}


@pytest.mark.parametrize("edge", EDGES)
def test_the_reason_names_the_edge(edge):
    def backend(graph, examples):
        def run(*args):
            (x,) = filter(torch.is_tensor, args)
            return [y.nan_to_num() * 2 + 1 if EDGES[edge](x) else y for y in graph(*args)]

        return run

    arguments = lambda x: x.sum(0), torch.randn(4, 6)
    assert check(*arguments, backend=backend)
    result = check(*arguments, backend=backend, edge_cases=True)
    assert (result.status, result.wrong.edge) == ("fail_accuracy", edge)
    assert result.reason.startswith(f"with {edge}, ")


def test_an_edge_that_eager_refuses_is_left_out_and_one_that_only_it_accepts_fails():
    result = check(lambda x: x.amax(0), torch.randn(4, 6), backend="eager", edge_cases=True)
    assert result
    assert result.notes[0].startswith("not checked with a batch of 0")

    def backend(graph, examples):
        assert all(each.numel() for each in examples if torch.is_tensor(each))
        return graph.forward

    result = check(lambda x: x.sum(0), torch.randn(4, 6), backend=backend, edge_cases=True)
    assert (result.status, result.edge) == ("fail_to_run", "a batch of 0")


@pytest.mark.parametrize("offset", [0, 1e-9, 1e-6])
def test_a_running_mean_that_is_nearly_zero_may_be_summed_in_another_order(offset):
    class Centred(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.ones(8))
            self.register_buffer("mean", torch.zeros(8))

        def forward(self, x):
            self.mean.copy_((x - x.mean(0)).detach().sum(0) / len(x) + offset)
            return x * self.scale

    def backend(graph, examples):
        return planted.rewrite(graph, [node for node in graph.graph.nodes if node.target == "sum"], summed)

    def summed(_, args, __):
        return functools.reduce(torch.add, args[0].sort(0).values)

    assert check(lambda: (Centred(), torch.randn(8192, 8)), backend=backend, training=True).error_ratio < 10


def test_gradients_are_checked_though_the_step_clears_them():
    net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 3))
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-6)

    def step(x):
        loss = net(x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    def backend(graph, examples):
        return planted.halved_gradient(graph, examples) if planted._find(graph, "linear") else graph.forward

    assert check(step, torch.randn(32, 8), backend=backend).wrong.role == "gradient"


def test_an_edge_is_compiled_even_past_the_limit_on_recompiles():
    def backend(graph, examples):
        return lambda *args: [y * 2 if len(y) == 1 else y for y in graph(*args)]

    with torch._dynamo.config.patch(recompile_limit=1):
        result = check(lambda x: x.sin(), torch.randn(4, 6), backend=backend, edge_cases=True)
    assert result.wrong.edge == "a batch of 1"
