"""`compilebench run` and `show`, as a user runs them."""

import json
import os
import shutil
import subprocess

import pandas as pd
import pytest
import torch
from conftest import PLANTED, SMALL, TESTS, invoke, read_csv, repeated, stored_text

from compilebench.runs.columns import LEADING_COLUMNS

SECRET = "hf_abcdef0123456789"


@pytest.fixture(scope="module")
def timm_run(tmp_path_factory):
    """Real Inductor on a real timm model, beside one that --fast leaves out."""
    folder = tmp_path_factory.mktemp("timm")
    (folder / "tmp").mkdir()
    selection = ["--suite", "timm", "--fast", "-k", "DEIT", "-k", "dinov2", "-x", "distilled"]
    return invoke(folder, "run", *selection, TMPDIR=str(folder / "tmp"), HF_HUB_OFFLINE="1")


def test_the_timm_sweep_checks_and_times(timm_run):
    passed, skipped = timm_run.rows
    assert timm_run.code == 0
    assert tuple(passed)[: len(LEADING_COLUMNS)] == LEADING_COLUMNS
    assert passed["case"] == "timm/deit_tiny_patch16_224.fb_in1k/inductor/inference/float32/cpu"
    exact = {
        "status": "pass",
        "batch_size": "2",
        "params": "5717416",
        "graph_breaks": "0",
        "reference": "float64",
    }
    assert exact.items() <= passed.items()
    figures = pd.read_csv(timm_run.out / "results.csv").iloc[0]
    assert 0 < figures.error_ratio < 10
    assert 0 < figures.sensitivity < 1e-4
    assert figures.speedup_low <= figures.speedup <= figures.speedup_high
    assert figures.speedup == pytest.approx(figures.eager_ms / figures.compiled_ms, rel=1e-4)
    assert (skipped["status"], skipped["speedup"], skipped["compile_s"]) == ("skipped", "", "")
    assert "--fast: too slow" in skipped["reason"]


def test_it_names_the_torch_first_and_leaves_no_cache(timm_run):
    assert timm_run.stdout.startswith(
        f"torch {torch.__version__} (commit {torch.version.git_version[:12]}) at /"
    )
    assert "1 of 1 passed, 1 skipped" in timm_run.stdout
    assert "CPU (cold, alone)" in timm_run.stdout
    assert timm_run.stderr == ""
    assert not list((timm_run.out.parent / "tmp").iterdir())


def test_upstreams_files_are_written(timm_run):
    counters = (
        "calls_captured,unique_graphs,fallbacks_to_eager,graph_breaks,unique_graph_breaks,"
        "autograd_captures,autograd_compiles,cudagraph_skips"
    )
    (accuracy,) = read_csv(timm_run.out / "inductor_timm_float32_inference_cpu_accuracy.csv")
    (performance,) = read_csv(timm_run.out / "inductor_timm_float32_inference_cpu_performance.csv")
    assert ",".join(accuracy) == f"dev,name,batch_size,accuracy,{counters},compilation_latency"
    assert ",".join(performance) == (
        "dev,name,batch_size,speedup,abs_latency,compilation_latency,compression_ratio,eager_peak_mem,"
        f"dynamo_peak_mem,{counters}"
    )
    assert (accuracy["accuracy"], accuracy["unique_graphs"]) == ("pass", "1")
    assert 0.023 < float(performance["eager_peak_mem"]) < 0.05  # the weights alone are 23 MB


def test_show_splits_the_compile_by_phase(timm_run):
    shown = invoke(timm_run.out.parent, "show", "run", "deit_tiny").stdout
    assert all(f"    {phase} " in shown for phase in ("dynamo", "backend", "codegen", "build"))
    assert "Did you mean" in invoke(timm_run.out.parent, "show", "run", "deit_tiny_patch16_225").stderr


@pytest.mark.slow
def test_repro_gives_the_same_verdict_from_anywhere(cli, tmp_path):
    shutil.copy(PLANTED, tmp_path / "it's $HOME.py")
    options = [
        "--backend",
        "it's $HOME.py:drop_bias",
        "--seed",
        5,
        "--batch-size",
        3,
        "--threads",
        1,
        "--accuracy",
    ]
    (row,) = cli(
        "run", "--suite=timm", "--model=test_resnet", *options, "--dtype", "Float32", MKL_CBWR="AVX2"
    ).rows
    assert (row["status"], row["batch_size"], row["compile_s"]) == ("fail_accuracy", "3", "")
    assert row["repro"].startswith("MKL_CBWR=AVX2 ") or " MKL_CBWR=AVX2 " in row["repro"]
    (tmp_path / "elsewhere").mkdir()
    assert subprocess.run(row["repro"], shell=True, cwd=tmp_path / "elsewhere", check=False).returncode == 1
    (again,) = read_csv(next((tmp_path / "elsewhere").glob("*/*/results.csv")))
    assert [again[column] for column in ("status", "reason", "error_ratio")] == [
        row[column] for column in ("status", "reason", "error_ratio")
    ]


def test_users_models(cli):
    names = ["hungry", "broken_graph", "counts_calls", "unloadable", "returns_no_inputs", "wrong_shape"]
    run = cli("run", *repeated("--model", SMALL, *names), "--backend", "eager", HUB_TOKEN=SECRET)
    rows = run.by("name")
    assert [row["status"] for row in rows.values()] == [
        *["pass"] * 3,
        *["model_fail_to_load"] * 2,
        "eager_fail_to_run",
    ]
    assert float(rows["hungry"]["eager_peak_mb"]) == pytest.approx(40, abs=1)
    assert rows["broken_graph"]["graph_breaks"] == "1"
    assert rows["counts_calls"]["speedup"] == ""
    assert "no speedup, because it recompiled while being timed" in rows["counts_calls"]["notes"]
    assert "must return (model, inputs" in rows["returns_no_inputs"]["reason"]
    assert rows["unloadable"]["reason"] == "RuntimeError: no weights for <$HUB_TOKEN>"
    assert SECRET not in stored_text(run.out)


def test_training_is_timed_children_count_and_the_check_is_repeated_after_timing(cli):
    backends = repeated("--backend", SMALL, "takes_a_second", "goes_wrong_late")
    slow, late = cli("run", "--model", f"{SMALL}:mlp", *backends, "--training", "--batch-size", 7).rows
    assert (slow["status"], slow["mode"], slow["batch_size"]) == ("pass", "training", "7")
    assert float(slow["compile_cpu_s"]) >= 1.5
    assert float(slow["speedup"]) > 0
    assert (late["status"], late["speedup"]) == ("fail_accuracy", "")
    assert late["reason"].startswith("call 1 repeated at the end, output")


@pytest.mark.slow
def test_a_kept_cache_is_reused(cli, own_caches):
    built = []
    for _ in range(2):
        run = cli("run", "--model", f"{SMALL}:mlp", "--cache", "keep")
        assert (run.code, run.rows[0]["compile_cache"]) == (0, "keep")
        built.append({file: file.stat().st_mtime_ns for file in own_caches.glob("*/models-*/**/*.main.so")})
        shutil.rmtree(run.out)
    assert built[0]
    assert built[0] == built[1]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "say what to run"),
        (["--suite", "tim"], "Did you mean timm?"),
        (["--suite", "timm", "-k", "nothing"], "no model matches"),
        (["--suite", "timm", "-k", "("], "not a regular expression"),
        (["--suite", "timm", "--fast", "-k", "dinov2"], "every model that matches is skipped"),
        (["--suite", "timm", "--threads", "0"], "--threads"),
        (["--suite", "timm", "--timeout", "nan"], "positive number"),
        (["--suite", "timm", "--memory-limit", "4"], "like 4G"),
        (["--suite", "timm", "--resume"], "no such folder"),
        (["--model", "missing.py:build"], "No such file"),
        (["--model", SMALL], "no function in it"),
        (["--model", f"{SMALL}:cnnn"], "Did you mean cnn"),
        (["--model", "resnet81"], "resnet18"),
        (["--model", f"{SMALL}:mlp", "--backend", "indcutor"], "Did you mean inductor"),
        (["--model", f"{SMALL}:mlp", "--device", "cuda:99"], "there is no device"),
    ],
)
def test_a_wrong_request_exits_2_with_the_cause_and_leaves_no_folder(args, message, cli):
    run = cli("run", *args)
    assert run.code == 2
    assert message in run.stderr
    assert not run.out.exists()


def test_a_folder_with_other_files_is_not_used(cli, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "results.csv").write_text("mine")
    assert "is not empty" in cli("run", "--suite", "timm").stderr
    assert (tmp_path / "run" / "results.csv").read_text() == "mine"


def test_a_broken_compiler_stops_the_sweep_once(cli, tmp_path):
    compiler = tmp_path / "g++"
    compiler.write_text(
        '#!/bin/sh\ncase "$1" in --version|-v) exec g++ "$1";; esac\necho "error: no cc1plus"; exit 1\n'
    )
    compiler.chmod(0o755)
    run = cli("run", "--suite", "timm", "--fast", CXX=str(compiler))
    assert run.code == 2
    assert "no cc1plus" in run.stderr
    assert "apt install g++" in run.stderr
    assert not run.out.exists()


def test_doctor_names_each_problem_with_its_fix(cli, tmp_path):
    (tmp_path / "torchvision").mkdir()
    (tmp_path / "torchvision" / "__init__.py").write_text(
        "raise RuntimeError('operator torchvision::nms is missing')"
    )
    doctor = cli("doctor", CXX="no-such-compiler", PYTHONPATH=str(tmp_path))
    assert doctor.code == 1
    assert doctor.stdout.count("PROBLEM") == 2
    assert "torchvision that was built for this torch" in doctor.stdout
    assert "apt install g++" in doctor.stdout


def test_a_run_folder_of_format_1_opens_whole(cli):
    shown = cli("show", TESTS / "data" / "format-1")
    assert "1 of 2 passed, 1 fail_accuracy" in shown.stdout
    assert "pairs)" in cli("show", TESTS / "data" / "format-1", "inductor").stdout


def test_a_damaged_case_loses_no_other_and_a_newer_run_folder_is_refused(cli, tmp_path):
    run = shutil.copytree(TESTS / "data" / "format-1", tmp_path / "run")
    case = min((run / "cases").iterdir())
    os.truncate(case, 50)
    shown = cli("show", "run")
    assert f"{case.name} is damaged" in shown.stderr
    assert "1 not finished" in shown.stdout
    (run / "run.json").write_text(json.dumps({"format": 99}))
    assert "has format 99" in cli("show", "run").stderr


def test_repro_finds_a_backend_and_a_file_beside_the_command(cli, tmp_path):
    (tmp_path / "width.txt").write_text("8")
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "def backend(gm, inputs): return gm.forward\n"
        "def build(): return torch.nn.Tanh(), (torch.randn(int(open('width.txt').read())),)\n"
    )
    (row,) = cli("run", "--model", "mine.py:build", "--backend", "mine:backend", "--accuracy").rows
    assert subprocess.run(row["repro"], shell=True, cwd=tmp_path / "run", check=False).returncode == 0
