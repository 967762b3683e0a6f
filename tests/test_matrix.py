"""Each axis takes effect and survives in the repro, and several values make a matrix."""

import json
import shlex
import subprocess

import pytest
import torch
from conftest import TESTS, read_csv, repeated

import compilebench
from compilebench.errors import UserError
from compilebench.runs import folder
from compilebench.worker.compile import compiler_options

PROBES = TESTS / "models" / "probes.py"
CNN = "--model", f"{PROBES}:cnn"


def test_every_axis_reaches_the_backend_and_its_repro_does_the_same(cli, tmp_path):
    flags = (
        "--compile-mode max-autotune --freezing --no-freezing --cpp-wrapper --channels-last --batch-size 3"
    )
    flags += (
        " --dtype bfloat16 -t 1 -c cpp.min_chunk_size=77 -c dynamo.recompile_limit=5 --inference --training"
    )
    run = cli(
        "run",
        *CNN,
        "--backend",
        f"{PROBES}:report",
        *flags.split(),
        "--cache=keep",
        XDG_CACHE_HOME=str(tmp_path),
    )
    rows = {(row["mode"], row["freezing"]): row for row in run.rows}
    assert rows["training", "True"]["reason"] == "not applicable: freezing is for inference only"
    assert "freezing=False;" in rows["training", "False"]["reason"]
    assert "grad=True;" in rows["training", "False"]["reason"]
    frozen = rows["inference", "True"]
    assert (
        "autotune=True; cudagraphs=True; freezing=True; cpp_wrapper=True; chunk=77; limit=5;"
        " channels_last=True; batch=3; dtype=torch.bfloat16; threads=1; grad=False;"
    ) in frozen["reason"]
    command = f"XDG_CACHE_HOME={shlex.quote(str(tmp_path))} {frozen['repro']} --out again"
    subprocess.run(command, shell=True, cwd=tmp_path, check=False)
    assert [(r["case"], r["reason"]) for r in read_csv(tmp_path / "again" / "results.csv")] == [
        (frozen["case"], frozen["reason"])
    ]


def test_fullgraph_makes_a_break_an_error(cli):
    run = cli(
        "run",
        "--model",
        f"{PROBES}:broken_in_two",
        "--backend=eager",
        "--accuracy",
        "--fullgraph",
        "--no-fullgraph",
    )
    assert {row["fullgraph"]: row["status"] for row in run.rows} == {"False": "pass", "True": "fail_to_run"}


@pytest.mark.slow
def test_the_closing_table_names_the_fastest_that_passed(cli):
    backends = repeated("--backend", PROBES, "slow", "wrong_on_a_warm_cache")
    run = cli(
        "run",
        *CNN,
        *backends,
        "--backend=eager",
        "--warm-start",
        "--export-profiler-trace",
        "-n",
        "30",
        "--threads=1",
    )
    rows = run.by("backend")
    assert rows["wrong_on_a_warm_cache"]["reason"].startswith("on a warm cache, call 1, output")
    assert float(rows["eager"]["warm_compile_s"]) > 0
    (line,) = (line for line in run.stdout.splitlines() if " ms (" in line)
    assert line.split()[-1] == "eager"
    assert "fail_accuracy" in line

    result = folder.read(run.out).results[-1]
    assert len(result.timing.eager_s) >= 30
    stem = folder.read(run.out).traces(result.case)
    for side in ("eager", "compiled"):
        events = json.loads(stem.with_name(f"{stem.name}.{side}.json").read_text())["traceEvents"]
        assert "aten::convolution" in {event["name"] for event in events}
    assert "compiled ops" in cli("show", "run", result.case.id).stdout


def test_backends_share_one_reference_and_exporters_are_checked(cli, tmp_path):
    backends = [f"--backend={name}" for name in ("eager", "aot_eager", "export", "export_strict")]
    run = cli("run", "--model", f"{PROBES}:counting_references", *backends, "--accuracy")
    assert [row["status"] for row in run.rows] == ["pass"] * 4
    assert (tmp_path / "references").read_text() == "xxx"  # one a call


@pytest.mark.slow
def test_aot_inductor_serves_other_shapes():
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU())
    result = compilebench.check(model, torch.randn(2, 8), backend="aot_inductor", dynamic=True)
    assert (result.status, result.calls_checked) == ("pass", 6)


def test_export_is_caught_dropping_a_side_effect():
    class Counter(torch.nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x.sin()

    assert "calls" in compilebench.check(Counter(), torch.randn(4), backend="export").reason


@pytest.mark.parametrize(
    ("option", "parsed"),
    [
        ("max_autotune=True", ("inductor", "max_autotune", True)),
        ("triton.cudagraphs=0", ("inductor", "triton.cudagraphs", False)),
        ("cpp.simdlen=256", ("inductor", "cpp.simdlen", 256)),
        ("cpp.simdlen=None", ("inductor", "cpp.simdlen", None)),
        ("max_autotune_gemm_backends=CPP,ATEN", ("inductor", "max_autotune_gemm_backends", "CPP,ATEN")),
        ("capture_scalar_outputs=true", ("dynamo", "capture_scalar_outputs", True)),
    ],
)
def test_compiler_options_are_typed(option, parsed):
    assert compiler_options.parse(option) == parsed
    assert type(compiler_options.parse(option)[2]) is type(parsed[2])


@pytest.mark.parametrize(
    ("option", "cause"),
    [("max_autotun=1", "Did you mean max_autotune"), ("max_autotune=maybe", "takes bool")],
)
def test_a_bad_compiler_option_is_refused(option, cause):
    with pytest.raises(UserError, match=cause):
        compiler_options.parse(option)


def test_a_dry_run_of_a_profile_prints_the_plan_and_writes_nothing(cli, tmp_path):
    (tmp_path / "compilebench.toml").write_text(
        '[profile.nightly]\nsuite = "timm"\nfast = true\nk = "repvgg"\nbatch_size = [1, 4]\n'
        'training = true\ndtype = "float16"\nconfig.cpp.min_chunk_size = [64, 128]\n'
    )
    run = cli("run", "--profile", "nightly", "--amp", "--inference", "-dcpu", "--dry-run")
    assert [line.split()[-1] for line in run.stdout.splitlines() if "timm/" in line] == [
        f"timm/repvgg_a2/inductor/inference/amp-bfloat16/cpu/cpp.min_chunk_size={chunk}/batch_size={size}"
        for chunk in (64, 128)
        for size in (1, 4)
    ]
    assert "4 to run and 0 skipped: about 0:" in run.stdout
    assert not run.out.exists()
    assert "Did you mean nightly" in cli("run", "--profile", "nighty").stderr


@pytest.mark.slow
def test_a_spawned_case_gives_the_verdict_of_a_forked_one(cli, tmp_path):
    forked = cli("run", *CNN, "--backend=aot_eager", "--accuracy").rows[0]
    (tmp_path / "run").rename(tmp_path / "forked")
    spawned = cli("run", *CNN, "--backend=aot_eager", "--accuracy", COMPILEBENCH_SPAWN="1").rows[0]
    assert (spawned["status"], spawned["error_ratio"]) == ("pass", forked["error_ratio"])
