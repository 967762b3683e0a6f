"""Models that arrive compiled, that call backward() themselves, and compiled autograd."""

import pytest
import torch
from cases import result_of
from conftest import repeated
from torch import nn

from compilebench import check
from compilebench.worker.state.workload import Workload


def too_large(graph, _):
    return lambda *args: [out * 1.5 for out in graph(*args)]


class Net(nn.Sequential):
    def forward(self, x):  # some releases' Module.compile skips torch's own forward
        return super().forward(x)


def net():
    return Net(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4))


def wrapped(backend):
    return torch.compile(net(), backend=backend)


def in_place(backend):
    model = net()
    model.compile(backend=backend)
    return model


def deep(backend):
    return nn.Sequential(
        nn.Tanh(), nn.Sequential(in_place(backend), torch.compile(nn.Tanh(), backend="eager"))
    )


def decorated(backend):
    model = net()

    @torch.compile(backend=backend)
    def inner(x):
        y = model(x)
        torch._dynamo.graph_break()
        return y.sin()

    return lambda x: inner(x.cos()) + 1


def on_first_use(backend):
    model = net()
    return lambda x: torch.compile(model, backend=backend)(x)


def behind_disable(backend):
    inner = wrapped(backend)
    hidden = torch.compiler.disable(lambda x: inner(x), recursive=False)
    return lambda x: hidden(x.cos())


def whole_class(backend):
    @torch.compile(backend=backend)
    class Compiled(nn.Linear):
        def forward(self, x):
            return super().forward(x).sin()

    return Compiled(8, 4)


def under_its_own_stance(backend):
    inner = wrapped(backend)

    @torch.compiler.disable(recursive=False)
    def model(x):
        with torch.compiler.set_stance("default"):
            return inner(x)

    return model


WAYS = [wrapped, in_place, deep, decorated, on_first_use, behind_disable, whole_class]


@pytest.mark.parametrize("training", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize("build", [*WAYS, under_its_own_stance])
def test_a_model_that_arrives_compiled_is_checked_as_written(build, training, x):
    wrong, right = (check(build(backend), x, training=training) for backend in (too_large, "eager"))
    assert (wrong.status, right.status) == ("fail_accuracy", "pass")
    assert wrong.as_written
    assert "too_large, and was checked as written" in wrong.notes[0]


@pytest.mark.parametrize("build", WAYS)
def test_an_explicit_backend_replaces_the_models_own(build, x):
    result = check(build(too_large), x, backend="eager")
    assert result.status == "pass"
    assert not result.as_written
    assert "too_large, which eager replaced" in result.notes[0]


def test_an_export_replaces_a_compile_inside_an_operator(x):
    inner = torch.compile(lambda x: x.sin(), backend=too_large)

    @torch.library.custom_op("tests::compiled_inside", mutates_args=())
    def operator(x: torch.Tensor) -> torch.Tensor:
        return inner(x)

    operator.register_fake(torch.empty_like)
    assert check(lambda x: operator(x), x, backend="export")


def test_a_suppressed_error_of_the_backend_is_the_reason(x):
    with torch._dynamo.config.patch(suppress_errors=True):
        result = check(nn.Tanh(), x, backend=lambda *_: 1 / 0)
    assert (result.status, "ZeroDivisionError" in result.reason) == ("not_compiled", True)


def test_a_model_keeps_its_own_options(x):
    def model(x):
        torch._dynamo.graph_break()
        return x.sin()

    assert check(torch.compile(model, backend="eager", fullgraph=True), x).status == "fail_to_run"
    compiled = Workload.of(torch.compile(model, backend="eager"), [x])
    assert result_of(compiled, "inductor", as_written=True, fullgraph=True).status == "fail_to_run"


def test_torchs_own_use_of_compile_is_not_the_models(x):
    result = check(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), x, backend="eager")
    assert result.status == "pass"
    assert not any("arrives" in note for note in result.notes)


def test_a_model_that_calls_backward_has_only_its_own_graph_breaks(x):
    model = net()

    def step(x):
        with torch.enable_grad():
            model.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
        return loss.detach()

    capture = check(step, x, backend="aot_eager").capture
    assert capture.break_sites
    assert all("test_compiled_models.py" in site for site in capture.break_sites)
    assert [guard for guard in capture.failed_guards if "test_compiled_models.py" not in guard] == []


def test_unique_graph_breaks_are_counted_by_their_whole_message(x):
    def model(x):
        torch._dynamo.graph_break(msg="one")
        x = x.sin()
        torch._dynamo.graph_break(msg="two")
        return x.cos()

    capture = check(model, x, backend="eager").capture
    assert (len(capture.break_reasons), capture.unique_breaks) == (1, 2)


def test_compiled_autograd_hands_the_backward_pass_to_the_backend(x):
    def spoils_backward(graph, _):
        return graph if torch.is_grad_enabled() else too_large(graph, _)

    assert check(net(), x, backend=spoils_backward, training=True)
    with torch._dynamo.config.patch(compiled_autograd=True):
        right, wrong = (check(net(), x, backend=each, training=True) for each in ("eager", spoils_backward))
    assert (right.status, right.capture.autograd_captures) == ("pass", 1)
    assert "gradient of" in wrong.reason


SELF_COMPILED = """
import os
import torch


def too_large(graph, _):
    return lambda *args: [out * 1.5 for out in graph(*args)]


def wrong():
    return torch.compile(torch.nn.Linear(8, 4), backend=too_large), torch.randn(6, 8)


def crashes():
    return torch.compile(torch.nn.Linear(8, 4), backend=lambda *_: os.abort()), torch.randn(6, 8)


def right():
    return torch.compile(torch.nn.Linear(8, 4), backend="eager"), torch.randn(6, 8)
"""


@pytest.mark.slow
def test_a_sweep_checks_times_and_triages_a_model_as_written(cli, tmp_path):
    (tmp_path / "net.py").write_text(SELF_COMPILED)
    rows = cli("run", *repeated("--model", "net.py", "wrong", "crashes", "right")).by("name")
    assert [row["status"] for row in rows.values()] == ["fail_accuracy", "crash", "pass"]
    assert all("as written" in row["notes"] and "--backend" not in row["repro"] for row in rows.values())
    assert float(rows["right"]["speedup"]) > 0
    triage = cli("triage", "run", "wrong")
    assert "the model's own torch.compile" in triage.stdout
    assert triage.code == 0, triage.stdout
