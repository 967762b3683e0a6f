import math

import pytest
import torch
import torch.nn.functional as F
from cases import result_of
from faults import planted
from torch import nn

from compilebench import check
from compilebench.worker.check.kinks import keep_clear_of_kinks
from compilebench.worker.state.workload import Workload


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


class Fresh(nn.Module):
    """Its branch is switched off, as an initialiser leaves it."""

    def __init__(self):
        super().__init__()
        self.first, self.branch, self.last = (nn.Linear(16, 16) for _ in range(3))
        self.scale = nn.Parameter(torch.zeros(16))

    def forward(self, x):
        x = self.first(x)
        return self.last(x + self.scale * self.branch(x).tanh())


def fresh():
    return Fresh(), torch.randn(4, 16)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("dtype", ["native", "bfloat16", "amp-bfloat16"])
@pytest.mark.parametrize("constant_weights", [False, True])
def test_a_fault_in_a_branch_that_is_switched_off_is_caught(training, dtype, constant_weights):
    options = {"training": training, "dtype": dtype, "constant_weights": constant_weights}
    assert check(fresh, backend=planted.dead_layer, **options).status == "fail_accuracy"
    assert check(fresh, backend=planted.rounding_noise, **options)


def test_the_models_own_weights_are_left_as_they_were():
    model, data = fresh()
    before = {name: each.clone() for name, each in model.state_dict().items()}
    assert check(model, data, backend="eager")
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


class Baking:
    """A backend that keeps the weights that it was compiled with."""

    compiles = 0

    def __call__(self, graph, examples):
        self.compiles += 1
        weights = {
            at: each.detach().clone() for at, each in enumerate(examples) if isinstance(each, nn.Parameter)
        }
        return lambda *args: graph(*(weights.get(at, each) for at, each in enumerate(args)))


def linear():
    return nn.Linear(16, 16), torch.randn(4, 16)


def test_weights_loaded_after_compiling_must_be_used_unless_that_is_declared():
    result = check(linear, backend=Baking())
    assert (result.status, result.decided_by) == ("fail_accuracy", "second set of weights")
    assert "--constant-weights" in result.notes[0]
    layer = nn.Linear(16, 16)
    assert not result_of(Workload.drawn(layer, lambda: torch.randn(4, 16), 4), Baking())


@pytest.mark.parametrize(("build", "compiles"), [(linear, 1), (fresh, 2)])
def test_constant_weights_are_compiled_again_only_if_the_second_set_shows_more(build, compiles):
    backend = Baking()
    assert check(build, backend=backend, constant_weights=True)
    assert backend.compiles == compiles


@pytest.mark.parametrize("backend", ["export", None])
def test_freezing_and_export_raise_no_alarm(backend):
    model, data = fresh()
    assert check(
        model if backend else torch.compile(model, options={"freezing": True}), data, backend=backend
    )


def test_a_head_of_zeros_gets_a_verdict():
    model, data = fresh()
    nn.init.zeros_(model.last.weight), nn.init.zeros_(model.last.bias)
    assert check(model, data, backend=planted.rounding_noise).sensitivity < 1e-4
    assert check(model, data, backend=planted.rounding_noise)
    assert check(model, data, backend=planted.dead_layer).status == "fail_accuracy"


def test_layers_that_reach_no_output_are_named():
    class Wasteful(Fresh):
        def __init__(self):
            super().__init__()
            self.unused, self.muted = nn.Linear(16, 16), nn.Linear(16, 16)

        def forward(self, x):
            return super().forward(x) + 0 * self.muted(x)

    (note,) = check(Wasteful(), torch.randn(4, 16), backend="eager").notes
    assert note.endswith(": muted, unused")


@pytest.mark.parametrize("bias", [False, True])
def test_relus_without_a_norm_are_kept_from_zero(bias):
    torch.manual_seed(0)
    model = nn.Sequential(*(each for _ in range(4) for each in (nn.Linear(64, 64, bias=bias), nn.ReLU())))
    data = torch.randn(32, 64)
    keep_clear_of_kinks(lambda: model(data))
    assert all(model[: end + 1](data).min() > 0.1 for end in range(0, 8, 2))


def test_constants_are_not_jittered_so_their_ties_excuse_nothing():
    table = nn.Embedding(9, 4)

    def buckets(x):
        return x.sin() + table((torch.arange(1.0, 65).log() / math.log(2)).long())

    scaled = check(
        buckets, torch.randn(64, 4), backend=lambda gm, _: planted.on_outputs(gm, lambda y: y * 1.001)
    )
    assert scaled.status == "fail_accuracy"


@pytest.mark.parametrize("flags", [(), ("--training", "--constant-weights")], ids=["loaded", "constant"])
@pytest.mark.slow
def test_triage_writes_a_script_that_loads_the_second_set(cli, tmp_path, flags):
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "def build():\n"
        "    layer = torch.nn.Linear(8, 8)\n"
        "    layer.bias.requires_grad_(False).zero_()\n"
        "    return layer, (torch.randn(1, 8),)\n"
    )
    swept = cli(
        "run", "--accuracy", "--model=net.py:build", f"--backend={planted.__file__}:drop_bias", *flags
    )
    assert "second set of weights" in swept.rows[0]["reason"]
    assert cli("triage", "run").code == 0
    (script,) = swept.out.glob("triage/*/repro.py")
    assert "load_weights" in script.read_text()


def test_every_shape_is_run_on_the_second_set():
    def at_odd_sizes(graph, examples):
        dead = planted.dead_layer(graph, examples)
        return lambda *args: dead(*args) if len(graph(*args)[0]) % 2 else graph(*args)

    assert check(fresh, backend=at_odd_sizes)
    result = check(fresh, backend=at_odd_sizes, dynamic=True)
    assert (result.status, result.wrong.call) == ("fail_accuracy", 3)


def test_layers_behind_an_argmax_are_named_and_detached_ones_are_not():
    torch.manual_seed(0)
    encoder, codes, data = nn.Linear(16, 8), nn.Embedding(8, 4), torch.randn(4, 16)
    (note,) = check(lambda x: codes(encoder(x).argmax(1)), data, backend="eager").notes
    assert note.endswith(": encoder")
    assert not check(lambda x: encoder(x).detach() @ codes.weight, data, backend="eager").notes
