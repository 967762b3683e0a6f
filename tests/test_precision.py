"""TF32 and declared operand precisions, with the CPU standing in for a card that has tensor cores."""

import contextlib
import shlex
from types import SimpleNamespace

import pytest
import torch
from cases import result_of
from faults import vendor

import compilebench
from compilebench.cli import profiles
from compilebench.cli.run import _options, run
from compilebench.records.case import Case
from compilebench.records.protocol import EnvironmentReport
from compilebench.sweep.request import Request
from compilebench.worker import tf32
from compilebench.worker.check.arithmetic import RoundedOperands, Rounding
from compilebench.worker.measuring import MeasureOptions
from compilebench.worker.state.workload import Workload

TIMED = MeasureOptions(compile_time=True, speed=True)


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr(tf32, "has_switches", lambda device: True)
    monkeypatch.setattr(torch.cuda, "is_tf32_supported", lambda: True)


def switches():
    return torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision


def tensor_cores(error=0.0, built_in=False, error_with_tf32=0.0):
    """A backend whose convolutions follow cuDNN's switch: at each call, or as it was when they were built."""

    def backend(graph, inputs):
        when_built = switches()[0]

        def compiled(*args):
            is_on = (when_built if built_in else switches()[0]) == "tf32"
            with RoundedOperands(Rounding("tf32", ("convolution",))) if is_on else contextlib.nullcontext():
                return [each * (1 + error + error_with_tf32 * is_on) for each in graph(*args)]

        return compiled

    return backend


def convolution():
    return Workload.of(torch.nn.Conv2d(8, 8, 3), [torch.randn(2, 8, 12, 12)])


@pytest.mark.parametrize("options", [MeasureOptions(), TIMED])
@pytest.mark.parametrize("built_in", [False, True])
def test_a_float32_verdict_is_made_without_tf32(card, options, built_in):
    before = switches()
    sound = result_of(convolution, tensor_cores(built_in=built_in), options)
    assert sound
    assert sound.sensitivity < 1e-5
    assert (sound.tf32, bool(sound.timing)) == ((("convolution",), True) if options.speed else ((), False))
    faulty = result_of(convolution, tensor_cores(2e-4, built_in), options)
    assert (faulty.status, faulty.timing, faulty.tf32) == ("fail_accuracy", None, ())
    assert switches() == before


def test_the_timed_program_is_checked_at_its_own_precision(card):
    result = result_of(convolution, tensor_cores(error_with_tf32=0.05), TIMED)
    assert (result.status, result.tf32) == ("fail_accuracy", ("convolution",))


def test_a_model_without_convolutions_is_checked_once(card):
    result = result_of(Workload.of(torch.nn.Linear(4, 4), [torch.randn(2, 4)]), options=TIMED)
    assert (result.status, result.tf32) == ("pass", ())


def test_tf32_is_not_excused_where_the_card_does_not_use_it(card, monkeypatch):
    assert tf32.operators("cuda", matmul_too=True) == ("convolution", "matmul")
    with monkeypatch.context() as patch:
        patch.setenv("NVIDIA_TF32_OVERRIDE", "0")
        assert tf32.operators("cuda", matmul_too=True) == ()
    monkeypatch.setattr(torch.cuda, "is_tf32_supported", lambda: False)
    assert tf32.operators("cuda", matmul_too=True) == ()


def test_a_models_own_setting_is_switched_off_and_put_back():
    with tf32._settings_kept():
        torch.set_float32_matmul_precision("medium")
        with tf32.only("cuda", ()):
            assert (torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32) == (
                "highest",
                False,
            )
        assert (torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32) == ("medium", True)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("backend", "precision", "status"),
    [
        (vendor.half_operands, None, "fail_accuracy"),
        (vendor.half_operands, "float16", "pass"),
        (vendor.half_operands_bad_gelu, "float16", "fail_accuracy"),
    ],
)
def test_a_declared_operand_precision_excuses_that_rounding_alone(backend, precision, status, training):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 16))
    result = compilebench.check(
        model, torch.randn(8, 64), backend=backend, training=training, operand_precision=precision
    )
    assert result.status == status
    assert ("operand_precision=float16" in result.case.id) == bool(precision)


def test_an_operand_that_overflows_is_left_as_it_is():
    large = torch.full((2, 2), 1e6)
    with RoundedOperands(Rounding("float16")):
        assert torch.equal(large @ torch.eye(2), large)


@pytest.mark.parametrize(
    ("line", "config", "has_tf32"),
    [
        ("-d cuda", "", False),
        ("-d cpu --output a.csv", "", False),
        ("-d cuda --output a.csv", "triton.cudagraphs=true", True),
        ("-d cuda --output a.csv --accuracy", "triton.cudagraphs=true", False),
        ("-d cuda --output a.csv --disable-cudagraphs --no-tf32", "", False),
        ("-d cuda --output a.csv -c triton.cudagraphs=false", "triton.cudagraphs=false", True),
        ("-d cuda --output a.csv --backend aot_eager", "", True),
    ],
)
def test_upstreams_output_brings_upstreams_defaults(line, config, has_tf32):
    context = run.make_context("run", ["--model=resnet18", *shlex.split(line)])
    options, directory, _ = _options(profiles.merged(context, context.params))
    report = EnvironmentReport(SimpleNamespace(cores=2, device="cuda"), {"resnet18": "timm"}, {})
    (planned,) = Request.of(options, directory).plan(report)
    assert (planned.case.config, planned.case.tf32) == (config, has_tf32)
    assert ("--tf32" in Case.flags(planned.case)) == has_tf32
