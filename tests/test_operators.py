"""The operators on a row, the share that is offloaded, and the table that ranks them."""

import json
import warnings

import pytest
import torch
from conftest import read_csv
from faults import vendor
from records import call, key, result, write_run

import compilebench
from compilebench.analysis.operators import operator_rows
from compilebench.cli.check import check
from compilebench.cli.operators import operators
from compilebench.cli.report import report
from compilebench.cli.show import show
from compilebench.errors import UserError
from compilebench.records.result import Mismatch, Operators
from compilebench.runs import folder
from compilebench.triage import issue
from compilebench.triage.diagnosis import Diagnosis


def net():
    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()), (torch.randn(4, 8),)


def test_a_row_has_its_operators_by_pass_with_their_dtypes():
    found = compilebench.check(net, backend="eager", training=True, dtype="amp-bfloat16").operators
    assert found.forward["aten.gelu"] == found.backward["aten.gelu_backward"] == ("bfloat16",)
    assert found.forward.keys() == {"aten._to_copy", "aten.t", "aten.addmm", "aten.gelu"}
    assert "aten.t" in found.views and "aten.addmm" not in found.views


@pytest.mark.parametrize("training", [False, True])
def test_a_backend_that_gives_up_offloads_nothing_and_its_warning_is_noted(training):
    found = compilebench.check(net, backend=vendor.gives_up, training=training)
    assert (found.status, found.offloaded) == ("pass", 0)
    assert "the compiler warned: device lost" in found.notes


def test_inductor_offloads_what_it_does_not_leave_to_aten():
    # The product reads 104 elements and writes 32, and GELU reads and writes 32.
    assert compilebench.check(net).offloaded == 64 / 200


def test_a_backend_that_computes_elsewhere_offloads_everything(x):
    def in_numpy(graph, inputs):
        return lambda tensor: (torch.from_numpy(tensor.numpy() * 2),)

    assert compilebench.check(lambda x: x * 2, (x,), backend=in_numpy).offloaded == 1


def test_a_models_own_warning_is_not_the_compilers(x):
    def model(x):
        warnings.warn("of the model's own", stacklevel=1)
        return x * 2

    assert not [note for note in compilebench.check(model, (x,), backend="eager").notes if "own" in note]


def using(name, names, status="pass", backward="", role="output", error_input=0, **fields):
    passes = [{f"aten.{each}": ("float32",) for each in some.split()} for some in (names, backward)]
    wrong = Mismatch(role=role, name="y", call=0, test="rms", error_input=error_input)
    executed = Operators(forward=passes[0], backward=passes[1], views=("aten.t",))
    return result(
        name, status, operators=executed, wrong=wrong if status == "fail_accuracy" else None, **fields
    )


MODELS = [
    using("vit", "t mm gelu softmax", "fail_accuracy"),
    using("bert", "t mm gelu softmax embedding", "fail_accuracy"),
    using("resnet", "t mm relu"),
]


def blocked(results, triaged=()):
    return {row.name: row.blocks for row in operator_rows(results, dict(triaged)) if row.is_at_fault}


def test_a_failing_operator_blocks_the_failing_models_that_use_it():
    results = [*MODELS, using("gelu", "t gelu", "fail_accuracy", is_operator=True)]
    first = operator_rows(results, {})[0]
    assert (first.name, first.cases, first.passed, first.blocks) == ("aten.gelu", 3, 0, ["vit", "bert"])


def test_without_evidence_nothing_is_blamed_but_the_suspects_come_first():
    assert blocked(MODELS) == {}
    assert {row.name for row in operator_rows(MODELS, {})[:2]} == {"aten.gelu", "aten.softmax"}


def test_triage_overrules_an_operators_own_case():
    results = [*MODELS, using("gelu", "gelu", "fail_accuracy", is_operator=True)]
    assert blocked(results, {key("bert"): ["aten.embedding"]}) == {
        "aten.gelu": ["vit"],
        "aten.embedding": ["bert"],
    }


@pytest.mark.parametrize(
    "other",
    [
        {"status": "fail_accuracy", "error_input": 1},
        {"status": "fail_accuracy", "axes": {"backend": "another"}},
        {"status": "not_compiled"},
        {"status": "crash"},
    ],
    ids=str,
)
def test_a_failure_of_another_kind_blocks_no_model(other):
    assert blocked([*MODELS, using("gelu", "gelu", is_operator=True, **other)]) == {"aten.gelu": []}


def test_a_wrong_gradient_is_blamed_on_the_backward_operator_that_passes_nowhere():
    pool = using("pool", "pool", "fail_accuracy", "mm pool_backward", "gradient", is_operator=True)
    assert blocked([pool, MODELS[2]]) == {"aten.pool_backward": []}


@pytest.fixture
def triaged_run(tmp_path):
    path = write_run(tmp_path / "run", MODELS, {"core_operators": ("aten.mm", "aten.sin")})
    run = folder.read(path)
    found = Diagnosis(
        MODELS[0], run.triage(MODELS[0].case), print, conclusions={"aten": "aten.gelu", "stage": "Inductor"}
    )
    found.folder.mkdir(parents=True)
    (found.folder / "issue.md").write_text(issue.markdown(found, run.manifest.environment, "command"))
    return path


def test_the_command_prints_and_writes_the_table(triaged_run):
    assert (
        "1 of the 2 in core ATen (50%)" in call(operators, triaged_run, "--out", triaged_run / "ops.csv")[1]
    )
    first = {"operator": "aten.gelu", "cases": "2", "passed": "0", "failed": "2", "blocks": "vit"}
    assert read_csv(triaged_run / "ops.csv")[0] == first
    with pytest.raises(UserError, match="own files"):
        call(operators, triaged_run, "--out", triaged_run / "results.csv")


def test_triages_findings_are_in_show_and_every_report(triaged_run, tmp_path):
    for arguments in ((), ("vit",)):
        assert "issue.md" in call(show, triaged_run, *arguments)[1]
    for suffix in ("html", "md", "xml", "json"):
        call(report, triaged_run, "--out", file := tmp_path / f"report.{suffix}")
        assert (
            "issue.md" if suffix != "json" else json.dumps({"stage": "Inductor"})[1:-1]
        ) in file.read_text()
        assert ("in core ATen" in file.read_text()) == (suffix in ("html", "md"))


@pytest.mark.parametrize(
    ("backend", "shares", "is_noted"),
    [("mine", (0, 0.002), True), ("mine", (0, 0.5), False), ("eager", (0, 0), False)],
)
def test_the_closing_table_notes_a_backend_that_offloads_nothing(tmp_path, backend, shares, is_noted):
    items = [
        result(f"m{number}", axes={"backend": backend}, offloaded=each) for number, each in enumerate(shares)
    ]
    run = write_run(tmp_path / "run", items, {"debugging_backends": ("eager",)})
    assert (f"note {backend}: it offloaded nothing" in call(show, run)[1]) == is_noted


@pytest.mark.parametrize(("share", "code"), [(0.7, 0), (0.5, 0), (0.2, 1), (None, 1)])
def test_an_expected_file_holds_a_floor(tmp_path, share, code):
    run, file = write_run(tmp_path / "run", [result("m", offloaded=share)]), tmp_path / "e.csv"
    file.write_text(f"case;status;Offloaded\n{key('m')};pass;0,5\n")
    for source in (run, run / "results.csv"):
        assert call(check, source, "--expected", file)[0] == code
    call(check, run, "--expected", file, "--update")
    assert call(check, run, "--expected", file)[0] == 0
    assert ("0,5" in file.read_text()) == (not code)
