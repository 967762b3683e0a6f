"""Planted faults, and models that torch really miscompiles."""

import functools
import re
from pathlib import Path

import pytest
from conftest import has_bug
from faults import planted
from models import bert, small

import compilebench
from compilebench.records.target import Target

REAL = sorted((Path(__file__).parent / "faults" / "real").glob("*.py"))
DYNAMOS_OWN = {"frozen_shuffle", "lost_python_log", "rounded_batch_size"}
EAGER_REFUSES = {"index_add_broadcast"}  # its last call, so it is right that both sides raise
BOTH_MODES = pytest.mark.parametrize("training", [False, True], ids=["inference", "training"])
MODELS = pytest.mark.parametrize(
    "build", [small.cnn, pytest.param(bert.build, marks=pytest.mark.slow)], ids=["cnn", "bert"]
)


def when_right(path):
    return "eager_fail_to_run" if path.stem in EAGER_REFUSES else "pass"


def check_real(path, backend):
    return compilebench.check(
        Target(path, "build").load(), backend=backend, training="training |" in path.read_text()
    )


@pytest.mark.parametrize("path", REAL, ids=lambda path: path.stem)
def test_real_miscompilations_are_caught_until_they_are_fixed(path):
    expected = "fail_accuracy" if has_bug(path) else when_right(path)
    assert check_real(path, "inductor").status == expected


@pytest.mark.parametrize(
    "path", [path for path in REAL if path.stem not in DYNAMOS_OWN], ids=lambda path: path.stem
)
def test_the_same_models_pass_when_run_faithfully(path):
    assert check_real(path, planted.faithful).status == when_right(path)


@MODELS
@pytest.mark.parametrize("fault", planted.WRONG + planted.WRONG_IN_TRAINING)
def test_planted_faults_are_caught(build, fault):
    result = compilebench.check(
        build, backend=getattr(planted, fault), training=fault in planted.WRONG_IN_TRAINING
    )
    if (build, fault) == (bert.build, "ignore_running_mean"):
        assert "NothingToPlant" in result.reason
    else:
        assert result.status == "fail_accuracy"


@MODELS
@BOTH_MODES
@pytest.mark.parametrize("control", planted.CONTROLS)
def test_controls_pass(build, training, control):
    assert compilebench.check(build, backend=getattr(planted, control), training=training)


@MODELS
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "amp-bfloat16", "amp-float16"])
def test_low_precision_uses_the_same_method(build, dtype):
    check = functools.partial(compilebench.check, build, dtype=dtype)
    right = check(backend=planted.more_precise)
    assert right
    assert (right.dtype, right.reference) == (dtype, "float64")
    assert right.sensitivity > 1e-4
    assert check(backend=planted.dead_layer).status == "fail_accuracy"


@pytest.mark.parametrize("options", [{"training": True}, {"dynamic": True}, {"dtype": "bfloat16"}], ids=str)
def test_inductor_raises_no_false_alarm(options):
    assert compilebench.check(small.cnn, **options)


def test_a_reason_names_the_call_the_tensor_and_both_errors():
    result = compilebench.check(small.cnn, backend=planted.halved_gradient, training=True)
    assert re.fullmatch(
        r"call 1, gradient of 5\.weight: relative error 5\.0e-1 \(eager: \de-\d\), as a root mean square",
        result.reason,
    )


@pytest.mark.parametrize(("multiple", "status"), [(0.5, "pass"), (1.5, "fail_accuracy")])
def test_sensitivity_is_what_would_have_been_caught(multiple, status):
    error = multiple * compilebench.check(small.cnn, backend=planted.faithful).sensitivity
    result = compilebench.check(
        small.cnn, backend=lambda gm, _: planted.on_outputs(gm, lambda y: y * (1 + error))
    )
    assert result.status == status
