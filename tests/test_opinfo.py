"""The suite of torch's own operators and sample inputs."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from conftest import TESTS, read_csv
from faults import vendor
from records import TEMPLATE

from compilebench.catalog.suites import find_suites, installed
from compilebench.records.case import Case
from compilebench.records.options import Options, Selection
from compilebench.records.protocol import EnvironmentReport
from compilebench.sweep.request import Request
from compilebench.worker.compile.build_pool import BuildPool
from compilebench.worker.context import WorkerContext
from compilebench.worker.measuring import MeasureOptions
from compilebench.worker.pipeline import run_case
from compilebench_suites.opinfo import loader


@pytest.fixture(scope="module")
def suite():
    return installed("opinfo").with_zoo(loader.zoo())


@pytest.fixture
def check(suite):
    def checked(name, backend="aot_eager", **axes):
        entry = suite.entry(name)
        case = Case(**{"suite": "opinfo", "name": name, "dtype": entry.dtypes[0], **axes})
        return run_case(case, lambda: loader.load(case, entry), backend, MeasureOptions(), WorkerContext())

    return checked


@pytest.mark.parametrize(
    "name", ["add", "bitwise_and", "empty_like", "zeros_like", "isnan", "round.decimals_neg_3", "randn"]
)
def test_each_kind_of_output_gets_a_verdict(check, name):
    assert check(name).status == "pass"


@pytest.mark.parametrize(
    "name", ["isnan", "ones_like", "round.decimals_neg_3", "roll", "linalg.vecdot", "svd"]
)
def test_zeros_do_not_pass_for_an_operator_that_ordinary_samples_do_not_move(check, name):
    assert (
        check(name, lambda gm, _: lambda *args: [*map(torch.zeros_like, gm(*args))]).status == "fail_accuracy"
    )


@pytest.mark.parametrize(
    "axes", [{}, {"dtype": "bfloat16"}, {"mode": "training"}, {"dynamic": True}], ids=str
)
def test_a_wrong_operator_fails_in_each_configuration(check, axes):
    assert check("nn.functional.gelu", **axes).status == "pass"
    assert check("nn.functional.gelu", vendor.bad_gelu, **axes).status == "fail_accuracy"


def test_true_does_not_pass_for_any(check):
    assert (
        check("any", lambda gm, _: lambda *args: [*map(torch.ones_like, gm(*args))]).status == "fail_accuracy"
    )


def test_an_error_input_must_raise(check):
    def lenient(graph, inputs):
        def run(*args):
            try:
                return graph(*args)
            except RuntimeError:
                return (args[0] * 0,)

        return run

    assert check("gather", "eager").status == "pass"
    assert check("gather", lenient).wrong.error_input


def test_the_table_leaves_torchs_flags_free(suite):
    assert not torch.backends.flags_frozen()


def test_every_dtype_means_those_that_the_operator_has(suite):
    selection = Selection(suites=("opinfo",), include=("^(bitwise_and|cholesky_solve)$",))
    report = EnvironmentReport(TEMPLATE.environment, {}, {})

    def dtypes(**axes):
        planned = Request.of(Options(selection=selection, axes=axes), ".").with_zoos((suite,)).plan(report)
        return [item.case.dtype for item in planned if item.case.name == "bitwise_and" and not item.skip]

    assert dtypes() == ["int64"]
    assert dtypes(dtype=["all"]) == ["int64", "bool", "int32", "int16", "int8", "uint8"]
    assert dtypes(dtype=["float32"]) == []


def test_all_leaves_the_operators_out():
    assert "opinfo" not in {suite.name for suite in find_suites(["all"])}


def test_one_turn_takes_all_that_is_on_offer(tmp_path):
    pool = BuildPool(tmp_path, 2)

    def turn(key):
        with pool.turn("kind", {key: f"source of {key}"}) as taken:
            return taken

    with ThreadPoolExecutor(2) as threads:
        with pool.turn("kind", {"first": ""}):
            waiting = [threads.submit(turn, key) for key in "ab"]
            while len(list((pool.folder / "kind").iterdir())) < 2:
                time.sleep(0.01)
        assert sorted((each.result() for each in waiting), key=len) == [
            {},
            {"a": "source of a", "b": "source of b"},
        ]


def test_a_sweep_pools_its_builds_survives_a_crash_and_blames_the_operator(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        f"""import os, sys, torch
sys.path.append({str(TESTS / "faults")!r})
import vendor

def backend(graph, inputs):
    if "cos" in graph.code:
        os.abort()
    return vendor.bad_gelu(graph, inputs) if "gelu" in graph.code else torch._inductor.compile(graph, inputs)

def build():
    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()), (torch.randn(4, 8),)
"""
    )
    models = ("sin", "cos", "tan", "nn.functional.gelu", "mine.py:build")
    words = [word for model in models for word in ("--model", model)]
    run = cli("run", "--suite", "opinfo", *words, "--backend", "mine.py:backend", "--budget", "10m")
    assert [row["status"] for row in run.rows] == ["pass", "crash", "pass", "fail_accuracy", "fail_accuracy"]
    assert (run.rows[0]["build"], run.rows[0]["offloaded"], run.rows[0]["speedup"]) == ("batched", "1", "")
    assert "kept 5 of 5 cases" in run.stdout
    assert cli("operators", "run", "--out", "ops.csv").code == 0
    first = read_csv(tmp_path / "ops.csv")[0]
    assert (first["operator"], first["blocks"]) == ("aten.gelu", "mine.py:build")


def test_a_dynamic_operator_keeps_the_sizes_of_its_samples(check):
    graphs = []
    found = check("native_batch_norm", lambda gm, _: graphs.append(gm.code) or gm.forward, dynamic=True)
    assert (found.status, found.calls_checked) == ("pass", 4)
    assert "SymInt" in graphs[0]
