"""What to ship, the line of code for it, and the configurations that --profile tune tries."""

import pytest
import torch
from records import case, ended, passed

from compilebench.analysis.advice import advise
from compilebench.records.case import Case
from compilebench.worker.compile.compiler_options import compile_arguments
from compilebench.worker.compile.source_code import compile_code


def only(*results):
    (advice,) = advise(results)
    return advice


def test_the_fastest_that_passed_is_shipped_with_its_payback_and_memory():
    fastest = passed("net", 2.0, compile_s=10.005, freezing=True)
    advice = only(passed("net", 1.2), fastest, ended("net", "fail_accuracy", cpp_wrapper=True))
    assert advice.best is fastest and fastest.payback_calls == 1001
    assert "after 1,001 calls" in advice.details[0]
    assert "falls from 3.0 MB to 2.0 MB" in advice.details[1]


def test_of_leaders_that_cannot_be_told_apart_the_quickest_to_compile_is_shown():
    quick = passed("net", 2.0, compile_s=3, regions="auto")
    advice = only(passed("net", 2.01), quick, passed("net", 1.1, freezing=True))
    assert advice.best is quick
    assert advice.details[0].endswith("default (2.01x); regions=auto (2.00x).")


@pytest.mark.parametrize(
    ("result", "why"),
    [
        (passed("net", 0.8), "slower"),
        (passed("net", 1.01, spread=0.05), "not measurably faster"),
        (ended("net", "fail_accuracy"), "no configuration passed"),
    ],
)
def test_without_a_sure_gain_the_advice_is_not_to_compile(result, why):
    advice = only(result)
    assert advice.headline.startswith("do not compile") and why in advice.headline
    assert not advice.code and result.payback_calls is None


def test_there_is_no_advice_without_a_measurement_and_workloads_are_kept_apart():
    assert advise([ended("net", "eager_fail_to_run")]) == []
    assert len(advise([passed("net"), passed("net", mode="training"), passed("other")])) == 3


def test_a_cure_is_named_only_if_it_was_tried_and_passed():
    def recompiling(result):
        capture = result.capture.model_copy(update={"recompiles": 2, "failed_guards": ("net.py:3: size",)})
        return result.model_copy(update={"capture": capture})

    best = recompiling(passed("net", 3.0))
    assert only(best, recompiling(passed("net", freezing=True))).details[-1] == "Recompile at net.py:3: size"
    assert only(best, passed("net", dynamic=True)).details[-1] == "There is no recompile under dynamic."


@pytest.mark.parametrize(
    "axes", [{}, {"compile_mode": "max-autotune"}, {"compile_mode": "max-autotune", "freezing": True}]
)
def test_the_line_of_code_gives_inductor_the_options_that_were_measured(axes):
    space = {"torch": torch, "model": torch.sin}
    exec(compile_code(case("net", **axes), ()), space)
    config = space["model"].get_compiler_config()
    assert (config["max_autotune"], config["freezing"]) == ("compile_mode" in axes, "freezing" in axes)


def test_an_axis_replaces_a_scripts_own_argument_even_at_its_default():
    own = {"mode": "max-autotune", "dynamic": True, "fullgraph": True}
    script = Case(suite="user", name="train.py", is_script=True, mode="native", as_written=True)
    assert compile_arguments(script, own) == own
    replaced = script.model_copy(update={"overrides": ("dynamic", "compile_mode")})
    assert compile_arguments(replaced, own) == {"mode": "default", "dynamic": False, "fullgraph": True}
    assert " --static --compile-mode default " in f" {' '.join(replaced.flags())} "


def test_tune_needs_no_file_and_leaves_out_what_cannot_run_or_was_given(cli, tmp_path):
    (tmp_path / "net.py").write_text("def build(): pass")
    flags = "--profile", "tune", "--training", "--no-cpp-wrapper", "-d", "cpu", "--dry-run"
    ids = [word for word in cli("run", "--model", "net.py:build", *flags).stdout.split() if "user/" in word]
    assert sorted(each.partition("/cpu")[2] for each in ids) == ["", "/regions=auto"]
