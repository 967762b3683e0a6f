"""Unity builds of C++ kernels, and the edit-and-check loop."""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from conftest import PLANTED, TESTS

from compilebench.records.case import Case
from compilebench.records.environment import Environment
from compilebench.records.options import Settings
from compilebench.records.result import Result, Status
from compilebench.runs import folder
from compilebench.sweep.attempts import Attempts
from compilebench.sweep.kept_cache import kept_cache
from compilebench.sweep.kept_toolchain import MOST_TOOLCHAINS, kept_toolchain
from compilebench.worker.compile import cache_keys, unity_build
from compilebench.worker.internals import cpp

# Four kernels, and a backend that edits one of Inductor's lowerings and records what it computes.
SOURCE = """
import hashlib
import torch
from torch._inductor import compile_fx, lowering

def build():
    def model(x):
        for step in (torch.sin, torch.tanh, torch.erf):
            x = step(x) @ x
        return x.exp().sum(1)
    return model, (torch.randn(24, 24) / 3,)

def backend(graph, inputs):
    lowering.lowerings[torch.ops.aten.erf.default] = lowering.lowerings[torch.ops.aten.OPERATOR.default]
    compiled = compile_fx.compile_fx(graph, inputs)
    def run(*args):
        outputs = compiled(*args)
        print("bits", hashlib.sha256(outputs[0].numpy().tobytes()).hexdigest())
        return outputs
    return run
"""


@pytest.mark.slow
def test_the_edit_and_check_loop(cli, own_caches, tmp_path):
    def check(name, operator, *flags):
        (tmp_path / "work.py").write_text(SOURCE.replace("OPERATOR", operator))
        line = "run", "--model=work.py:build", "--backend=work.py:backend", "--accuracy", "--cache=keep"
        (row,) = cli(*line, *flags).rows
        run = folder.read((tmp_path / "run").rename(tmp_path / name))
        bits = [line for line in run.log(run.manifest.cases[0]).read_text().splitlines() if "bits" in line]
        return row["status"], row["build"], bits, len(list(own_caches.glob("*/models-*/**/*.main.so")))

    status, build, bits, libraries = check("batched", "erf")
    assert (status, build, len(bits)) == ("pass", "batched", 4)
    assert check("again", "erf") == ("pass", "batched", bits, libraries)
    # The edit is seen though the graph is the same, and the failure is confirmed by the stock build.
    assert check("edited", "cos")[:2] == ("fail_accuracy", "stock")
    status, build, stock_bits, more = check("stock", "erf", "--stock-build")
    assert (status, build, stock_bits) == ("pass", "stock", bits)
    assert more == libraries + 5  # the edited kernel, and the four one by one


def kernel(number, before="", after=""):
    return f'{unity_build.PREFIX}\n{before}\nextern "C" void kernel() {{ {number}; }}\n{after}'


def recording(builds, arguments=""):
    """A build that notes its source and the command in force, and gives a kernel that does nothing."""

    def run(source):
        builds.append((source, cpp.cpp_command()))
        return SimpleNamespace(kernel=print)

    return cpp.Build(arguments, run)


@pytest.fixture
def builder(tmp_path):
    return unity_build.Builder(tmp_path, lambda: None, lambda _: None)


def test_a_batched_build_sees_the_options_in_force(builder):
    builds = []
    with torch._inductor.config.patch({"cpp.simdlen": 1}):
        for number in (1, 2):
            builder.submit(kernel(number), recording(builds))
        builder.build()
        assert builds[0][1] == cpp.cpp_command()
    assert builds[0][1] != cpp.cpp_command()


def test_only_kernels_that_are_built_alike_share_a_unit(builder):
    builds, shared = [], (kernel(1), kernel(2))
    for source in (*shared, kernel(3, after="#define EDIT")):
        builder.submit(source, recording(builds))
    builder.submit(kernel(4), recording(builds, "-DEDIT"))
    assert not builder.submit(kernel(5, before="#include <map>"), recording(builds))
    assert not builder.submit(f"#define EDIT\n{kernel(6)}", recording(builds))
    assert not builder.submit(kernel(7), recording(builds, "-ffast-math"))
    builder.build()
    (unit,) = (source for source, _ in builds if "namespace" in source)
    assert all(source in unit for source in shared)
    assert unit.count("namespace") == 2


@pytest.mark.parametrize(
    ("flags", "is_strict"),
    [
        ("-funsafe-math-optimizations -fno-unsafe-math-optimizations -ffp-contract=off", True),
        ("-fno-unsafe-math-optimizations -funsafe-math-optimizations -ffp-contract=off", False),
        ("-ffp-contract=off -ffp-contract=fast", False),
        ("-ffp-contract=off -Ofast", False),
        ("-O3", False),
    ],
)
def test_the_last_flag_says_whether_arithmetic_is_strict(flags, is_strict):
    assert unity_build.is_strict(flags) == is_strict


@pytest.mark.parametrize(
    ("batched", "stock", "reported"),
    [
        ("fail_accuracy", "fail_accuracy", "fail_accuracy"),
        ("fail_accuracy", "pass", "flaky"),
        ("crash", "pass", "flaky"),
        ("OOM", "pass", "pass"),
    ],
)
def test_a_batched_failure_is_run_again_on_the_stock_toolchain(batched, stock, reported):
    attempts, case = Attempts(Settings(accuracy=True)), Case(suite="s", name="m")
    assert attempts.next.unity_build
    assert attempts.record(Result(case=case, status=Status(batched), batched=True)) is None
    assert not attempts.next.unity_build
    assert attempts.record(Result(case=case, status=Status(stock))).status == reported


def test_a_timed_run_never_batches():
    assert not Attempts(Settings()).next.unity_build


@pytest.fixture
def environment(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    (tmp_path / "torch" / "include").mkdir(parents=True)
    (tmp_path / "torch" / "include" / "vec.h").touch()
    return Environment.model_construct(
        torch_path=str(tmp_path / "torch"), compiler="g++", cpu="one", executable="python", variables={}
    )


def test_an_edited_header_empties_the_kept_cache(tmp_path, environment):
    (before := kept_cache(environment)).mkdir(parents=True)
    assert kept_cache(environment) == before
    (tmp_path / "torch" / "include" / "vec.h").rename(tmp_path / "torch" / "include" / "other.h")
    assert kept_cache(environment) != before
    assert not before.exists()


def test_a_prepared_toolchain_is_kept_for_the_same_machine_and_headers(tmp_path, environment):
    def was_kept(**changes):
        folder = Path(tempfile.mkdtemp(dir=tmp_path), "toolchain")
        with kept_toolchain(environment.model_copy(update=changes), folder):
            found = (folder / "header").exists()
            folder.mkdir(exist_ok=True)
            (folder / "header").touch()
        return found

    assert [was_kept(), was_kept(), was_kept(cpu="two"), was_kept(compiler="clang")] == [0, 1, 0, 0]
    (tmp_path / "torch" / "include" / "new.h").touch()
    assert [was_kept(), was_kept()] == [0, 1]
    assert len(list(tmp_path.glob("home/compilebench/toolchains/*"))) == MOST_TOOLCHAINS
    shutil.rmtree(tmp_path / "home")
    (tmp_path / "home").touch()  # so that nothing can be written there
    assert [was_kept(), was_kept()] == [0, 0]


def test_a_pass_of_the_probe_is_kept_with_the_toolchain(tmp_path, environment):
    for name in ("first", "second"):
        with kept_toolchain(environment, tmp_path / name) as passed:
            assert (passed / "digest").exists() == (name == "second")
            (tmp_path / name).mkdir(exist_ok=True)
        passed.mkdir(exist_ok=True)
        (passed / "digest").touch()


def test_an_edited_library_outdates_kept_references_and_an_edited_compiler_does_not(tmp_path, monkeypatch):
    def outdates(name):
        (file := tmp_path / "site-packages" / f"{name}.py").parent.mkdir(exist_ok=True)
        file.touch()
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(__file__=str(file)))
        before = cache_keys.eager_code()
        os.utime(file, (0, 0))
        return cache_keys.eager_code() != before

    assert outdates("a_library")
    assert not outdates("torch._inductor.a_pass")


def test_max_failures_stops_early_and_rerun_failed_takes_the_rest(cli, tmp_path):
    backends = "--backend=eager", f"--backend={PLANTED}:raises", "--backend=aot_eager"
    model = f"--model={TESTS}/models/probes.py:cnn"
    run = cli("run", model, *backends, "--accuracy", "--jobs=1", "--max-failures=1")
    assert "set these variables" in cli("run", "--rerun-failed", "run", TORCHINDUCTOR_FREEZING="1").stderr
    assert (run.code, [row["status"] for row in run.rows]) == (1, ["pass", "fail_to_run", "skipped"])
    run.out.rename(tmp_path / "first")
    again = cli("run", "--rerun-failed", "first", "--max-failures=5")
    assert {name: row["status"] for name, row in again.by("backend").items()} == {
        "raises": "fail_to_run",
        "aot_eager": "pass",
    }
