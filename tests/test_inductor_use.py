"""Whether a user's backend uses Inductor is observed, and never guessed from its text."""

import pytest
from conftest import UNRULY, repeated

from compilebench.runs import folder

BACKENDS = """
import os
import torch

def plain(graph, inputs):  # it does not use inductor
    with open("calls", "a") as file:
        file.write("x")
    return graph.forward

def wrapper(graph, inputs):
    return torch._dynamo.lookup_backend("INDUCTOR".lower())(graph, inputs)

def own_kernels(graph, inputs):
    from functorch.compile import make_boxed_func
    from torch._inductor.compile_fx import compile_fx

    return compile_fx(graph, inputs, inner_compile=lambda graph, *_, **__: make_boxed_func(graph))

def crashes(graph, inputs):
    os.abort()
"""


@pytest.fixture
def sweep(cli, tmp_path):
    (tmp_path / "mine.py").write_text(BACKENDS)

    def sweep(names, *flags, **variables):
        backends = repeated("--backend", "mine.py", *names.split())
        return cli("run", f"--model={UNRULY}:plain", *backends, "--accuracy", *flags, **variables)

    return sweep


@pytest.mark.slow
def test_only_a_backend_seen_to_do_without_inductor_loses_its_freezing_case(sweep):
    run = sweep("plain wrapper crashes", "--freezing")
    rows = run.by("backend")
    assert [row["status"] for row in rows.values()] == ["skipped", "pass", "crash"]
    assert rows["plain"]["reason"].startswith("not applicable: it has an option of Inductor's")
    assert "Preparing Inductor's toolchain" in run.stdout
    assert folder.read(run.out).manifest.toolchain


@pytest.mark.slow
def test_a_missing_compiler_stops_the_sweep_only_at_a_backend_that_needs_one(sweep, tmp_path):
    run = sweep("plain own_kernels wrapper", "--jobs=1", CXX="no-such-compiler")
    assert [row["status"] for row in run.rows] == ["pass", "pass", "skipped"]
    assert (run.code, "apt install g++" in run.stderr) == (2, True)
    assert run.stdout.index("mine.py:plain") < run.stdout.index("Preparing Inductor's toolchain")
    assert (tmp_path / "calls").read_text() == "x"  # by its own case
