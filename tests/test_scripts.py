"""--script, through the real command."""

import http.server
import shlex
import shutil
import subprocess
import threading

import psutil
import pytest
from conftest import PLANTED, TESTS, invoke

from compilebench.runs import folder
from compilebench.worker.script import landlock

SCRIPTS = TESTS / "scripts"
QUICK = "--accuracy", "--backend", "aot_eager"
OWN_COMPILE = """
import torch

def backend(graph, inputs):
    return lambda *inputs: [each * 1.01 for each in graph(*inputs)]

model = torch.compile(torch.nn.Linear(4, 4), backend=backend)
with torch.inference_mode():
    for _ in range(5):
        model(torch.randn(2, 4))
"""
TWO_MODELS = """
import torch

class Second(torch.nn.LSTMCell):
    def forward(self, x):
        x = x @ self.weight_ih.T
        return x.detach() + 0 * x if torch.compiler.is_compiling() else x

first, second, x = torch.nn.Linear(4, 4), Second(4, 4), torch.randn(2, 4)
torch.autograd.grad(second(first(x)).sum(), second.weight_ih)
"""
GENERATES = """
import torch, transformers
config = transformers.GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=50, eos_token_id=None)
model = transformers.GPT2LMHeadModel(config).eval()
model.generate(torch.randint(50, (1, 5)), max_new_tokens=60, do_sample=True)
"""
WHOLE_STEP = """
import torch
from torch.utils.checkpoint import checkpoint
first, second = torch.nn.Linear(4, 4), torch.nn.Sequential(torch.nn.BatchNorm1d(4).eval(), torch.nn.Tanh())
optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()])

@torch.compile(backend="aot_eager")
def step(x):
    checkpoint(second, first(x), use_reentrant=False).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()

while True:
    step(torch.randn(8, 4))
"""


def scripts(*commands):
    return [word for command in commands for word in ("--script", command)]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return shutil.copytree(SCRIPTS, tmp_path_factory.mktemp("scripts") / "home")


@pytest.fixture(scope="module")
def rows(home):
    (home / "no_model.py").write_text("import torch; print(torch.nn.MSELoss()(torch.ones(1), torch.ones(1)))")
    (home / "dies.py").write_text("import os; os.abort()")
    (home / "once.py").write_text(TWO_MODELS)
    (home / "package").mkdir()
    (home / "package" / "__main__.py").write_text("from . import train")
    shutil.copy(home / "train_convnet.py", home / "package" / "train.py")
    commands = scripts(
        *("train_classifier.py --layers 1", "train_one_of_two_heads.py", "train_convnet.py --unseeded"),
        *("-m package --steps 2 --by-hand", "train_convnet.py --typo", "no_model.py", "dies.py", "once.py"),
    )
    return {row["name"].lstrip("'"): row for row in invoke(home, "run", *commands, *QUICK, "--steps", 4).rows}


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("train_classifier.py --layers 1", "pass", "recompiled"),
        ("train_one_of_two_heads.py", "fail_accuracy", "at step 1: depth."),
        ("train_convnet.py --unseeded", "inconclusive", "not repeatable: the batch of step 1"),
        ("-m package --steps 2 --by-hand", "pass", "ended early, after 2 of the 4 backward passes"),
        ("train_convnet.py --typo", "model_fail_to_load", "unrecognized arguments: --typo"),
        ("no_model.py", "not_compiled", "called no model"),
        ("once.py", "fail_accuracy", "Second in training"),
        ("dies.py", "crash", "signal 6"),
    ],
)
def test_each_script_gets_a_row_that_says_what_it_did(rows, command, status, words):
    assert rows[command]["status"] == status
    assert words in rows[command]["reason"] + rows[command]["notes"]


def test_both_loss_curves_are_kept_and_no_worker_is_left(rows, home):
    result = folder.read(home / "run").matching("train_classifier")[0]
    assert result.script.compiled_losses == pytest.approx(result.script.eager_losses, rel=1e-4)
    assert len(set(result.script.eager_losses)) == 4
    assert rows[result.case.name]["mode"] == "training"
    assert not [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(home)]


def test_a_script_leaves_every_file_as_it_was_and_reports_to_nobody(cli, tmp_path, tmp_path_factory):
    requests = []

    class Tracker(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.command, self.path))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"weights")

        do_POST = do_GET

    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (tmp_path / "logs").mkdir()
    files = {tmp_path / "checkpoint.pt", tmp_path / "logs" / "old.log", elsewhere / "history.txt"}
    for file in files:
        file.write_text("precious")
    program = "rm checkpoint.pt" if landlock.version() else "true"
    with http.server.HTTPServer(("127.0.0.1", 0), Tracker) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        command = shlex.join([str(SCRIPTS / "untidy.py"), str(elsewhere), url, program])
        done = cli("run", "--script", command, *QUICK, "--steps", 3, no_proxy="127.0.0.1")
        server.shutdown()
    assert done.code == 0, done.stdout
    found = {each for root in (tmp_path, elsewhere) for each in root.rglob("*") if each.is_file()}
    assert {each for each in found if not each.is_relative_to(done.out)} == files
    assert {file.read_text() for file in files} == {"precious"}
    assert set(requests) == {("GET", "/")}


@pytest.mark.slow
def test_inductor_gets_a_speedup_and_advice(cli):
    done = cli("run", "--script", SCRIPTS / "train_convnet.py")
    (row,) = done.rows
    assert row["status"] == "pass"
    assert float(row["speedup"]) > 0 and float(row["compile_s"]) > 0 and 0 < float(row["outside_share"]) < 1
    assert float(row["eager_peak_mb"]) > 0 and int(row["kernels"]) > 0
    assert "Advice for" in done.stdout


@pytest.mark.slow
def test_a_fault_is_named_repeated_and_triaged(cli, tmp_path):
    backend = f"{PLANTED}:halved_gradient"
    done = cli("run", "--script", SCRIPTS / "train_convnet.py", "--accuracy", "--backend", backend)
    (row,) = done.rows
    assert row["status"] == "fail_accuracy" and "at step 1: " in row["reason"]
    again = subprocess.run(row["repro"], shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert row["reason"] in again.stdout
    assert "fails without compilebench" in cli("triage", "run").stdout


@pytest.mark.slow
def test_what_a_script_compiles_is_tested_as_written_unless_an_axis_replaces_it(tmp_path):
    for name, source in {"own": OWN_COMPILE, "generates": GENERATES, "step": WHOLE_STEP}.items():
        (tmp_path / f"{name}.py").write_text(source)
    as_written = invoke(tmp_path, "run", *scripts("own.py", "step.py"), "--accuracy").rows
    assert [(row["status"], row["mode"]) for row in as_written] == [
        ("fail_accuracy", "inference"),
        ("pass", "training"),
    ]
    shutil.rmtree(tmp_path / "run")
    replaced = invoke(tmp_path, "run", *scripts("own.py", "generates.py"), *QUICK).rows
    assert [row["status"] for row in replaced] == ["pass", "pass"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--script", "missing.py"], "cannot read"),
        (["--script", "python train.py"], "what would follow `python`"),
        (["--script", "train.py 'open"], "cannot be split"),
        (["--script", "-u train.py"], "takes 'FILE ARGUMENTS'"),
        (["--model", "resnet18", "--steps", "3"], "--steps is for --script"),
    ],
)
def test_a_bad_command_is_refused_with_its_cause(cli, words, cause):
    done = cli("run", *words)
    assert done.code == 2 and cause in done.stderr
