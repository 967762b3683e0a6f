import os
import re
import subprocess
import sys

import pytest
import timm
import torch
from conftest import TESTS, has_bug, repeated
from hypothesis import given
from hypothesis import strategies as st
from transformers import BertConfig, BertModel

from compilebench.records import failures
from compilebench.records.result import Mismatch
from compilebench.runs import folder
from compilebench.triage.prober import TrialResult
from compilebench.triage.search import Search
from compilebench.worker.probe import expressions
from compilebench.worker.probe.literals import Literals, UnwritableError
from compilebench.worker.state.workload import Call

NARROW = TESTS / "faults" / "narrow.py"
REAL = TESTS / "faults" / "real"


def assert_narrowed(run, backend, said):
    """To its operator, with a script that serves a bisection."""
    for finding in (
        "is deterministic",
        "block.1 (Gate)",
        "the backend:",
        "it fails at 1 too",
        "leave block.1 uncompiled",
    ):
        assert finding in said
    (issue,) = (file for file in run.glob("triage/*/issue.md") if backend in file.read_text())
    script = issue.with_name("repro.py")
    assert "(squashed = torch.erf(features * 2))" in issue.read_text()
    assert "torch.erf" in script.read_text()
    assert "linear" not in script.read_text()
    fixed = subprocess.run([sys.executable, script], env=os.environ | {"FAULT_IS_FIXED": "1"}, check=False)
    assert fixed.returncode == 0


@pytest.mark.slow
def test_cases_that_raise_the_same_are_narrowed_once(cli):
    models = repeated("--model", NARROW, "gated", "wider_gated")
    swept = cli("run", "--accuracy", *models, "--backend", f"{NARROW}:raises_on_erf")
    assert "2 cases, for the same reason" in swept.stdout
    triaged = cli("triage", "run")
    assert triaged.code == 0, triaged.stdout
    assert_narrowed(swept.out, "raises_on_erf", triaged.stdout)


@pytest.mark.slow
def test_wrong_results_and_crashes_are_narrowed_one_by_one_if_they_come_back(cli):
    backends = repeated("--backend", NARROW, "tanh_for_erf", "crashes_on_erf", "wrong_once")
    swept = cli("run", "--accuracy", "--model", f"{NARROW}:gated", *backends)
    assert "for the same reason" not in swept.stdout
    triaged = cli("triage", "run")
    _, wrong, crashed, gone = re.split(r"\[\d/3\]", triaged.stdout)
    assert_narrowed(swept.out, "tanh_for_erf", wrong)
    assert_narrowed(swept.out, "crashes_on_erf", crashed)
    assert (triaged.code, "0 of 4 fresh processes" in gone) == (1, True)
    run = folder.read(swept.out)
    assert not list(run.triage(run.manifest.cases[-1]).iterdir())


@pytest.mark.parametrize(
    ("name", "backend", "findings"),
    [
        ("lost_python_log", "aot_eager", ["Dynamo: backend eager"]),
        (
            "unit_gain_alias",
            "inductor",
            ["Inductor:", "the joint-graph pass constant_fold_uniform_value", "then passes"],
        ),
    ],
)
@pytest.mark.slow
def test_real_miscompilations_get_their_stage_and_a_script(cli, name, backend, findings):
    assert has_bug(REAL / f"{name}.py"), "this test needs a bug that the default torch has"
    cli("run", "--accuracy", "--model", f"{REAL / name}.py:build", "--backend", backend)
    outcome = cli("triage", "run", name)
    assert outcome.code == 0, outcome.stdout
    assert [finding for finding in findings if finding not in outcome.stdout] == []


@pytest.mark.slow
def test_a_fault_of_the_repeated_call_in_a_plain_function_gets_a_script(cli, tmp_path):
    cli(
        "run",
        "--accuracy",
        "--model",
        f"{NARROW}:closure",
        "--backend",
        f"{NARROW}:stale_from_the_fourth_call",
    )
    outcome = cli("triage", "run")
    assert outcome.code == 0, outcome.stdout
    assert "call 4, output" in next(tmp_path.glob("run/triage/*/issue.md")).read_text()


def test_a_slow_pass_is_explained_by_show_and_is_not_triaged(cli, tmp_path):
    cli("run", "--model", f"{NARROW}:breaks_and_recompiles", "--backend", "eager")
    shown = cli("show", "run", "breaks").stdout
    assert "narrow.py:" in shown
    assert '(print("half way"))' in shown
    assert "len(steps) == 1" in shown
    trace = tmp_path / shown.partition("tlparse ")[2].split()[0]
    assert '"dynamo_output_graph"' in trace.read_text()
    refused = cli("triage", "run", "breaks")
    assert (refused.code, "nothing to triage" in refused.stderr) == (2, True)


class Threshold:
    """A prober whose trials are numbers, and fail from some number on."""

    def __init__(self, least, slots):
        self.least, self.slots = least, slots

    def first(self, trials, wanted):
        return next((TrialResult(n, None, None) for n in trials if n >= self.least), None)


@given(st.integers(0, 300), st.integers(0, 300), st.integers(1, 4))
def test_a_bisection_finds_the_first_step_that_fails(least, more, slots):
    search = Search(Threshold(least, slots), None, is_steady=True)
    assert search.least(range(least + more + 1), lambda step: step) == least


@given(st.lists(st.integers(0, 9999), max_size=4), st.integers(1, 9))
def test_sizes_and_wrappers_do_not_make_another_reason(shape, call):
    wrapped = f"call 2: BackendCompilerFailed: backend='x' raised: ValueError: bad {shape} at /a{call}/b.py"
    assert failures.gist(wrapped) == failures.gist("call 1: ValueError: bad [2, 3] at /home/c.py")
    assert failures.gist(wrapped) != failures.gist("call 1: KeyError: bad [2, 3] at /home/c.py")


def rebuilt(item):
    literals = Literals()
    expression = literals(item)

    def blank(kind):
        torch.nn.Module.__init__(module := kind.__new__(kind))
        return module

    names = {
        "blank": blank,
        "stored": lambda start, size, _: torch.tensor(
            bytearray(literals.data[start:][:size]), dtype=torch.uint8
        ),
        "view": lambda data, dtype, *layout: torch.empty(0, dtype=dtype).set_(
            data.untyped_storage(), *layout
        ),
    }
    exec(
        "\n".join([*(f"import {name}" for name in ("torch", *literals.imports)), *literals.statements]), names
    )
    return eval(expression, names)


def test_library_models_are_written_out_as_source():
    config = BertConfig(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8, vocab_size=9
    )
    bert, tokens = BertModel(config).eval(), torch.randint(9, (2, 5))
    assert torch.equal(rebuilt(bert)(tokens)[0], bert(tokens)[0])
    vit, images = timm.create_model("test_vit").eval(), torch.randn(1, 3, 160, 160)
    assert torch.equal(rebuilt(vit)(images), vit(images))


def test_tensors_keep_their_strides_and_their_sharing(x):
    whole, column = rebuilt((x, x.t()[3]))
    assert torch.equal(whole, x)
    assert column.stride() == (8,)
    assert column.data_ptr() == whole[0, 3].data_ptr()
    with pytest.raises(UnwritableError):
        Literals()(lambda: x)


@pytest.mark.parametrize(
    ("role", "name", "expression"),
    [
        ("output", "output['a.b'][0].logits", "output['a.b'][0].logits"),
        ("gradient", "gradient of input 0", "args[0].grad"),
        ("gradient", "gradient of output.0.weight", "getattr(model.output, '0').weight.grad"),
        ("alias", "memory of input mask", "kwargs['mask']"),
        ("earlier", "output[1] of call 2", "output[1]"),
    ],
)
def test_a_script_finds_what_the_check_named(role, name, expression, x):
    wrong = Mismatch(role=role, name=name, call=0, test="form")
    assert expressions.of_wrong(wrong, None, Call((x,), {"mask": x})) == expression
