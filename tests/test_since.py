"""--coverage and --since, through a series of edits to a private torch."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from conftest import invoke, linked_torch
from records import call, ours, result, write_run

from compilebench.cli.compare import compare
from compilebench.runs import folder

pytestmark = pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")

MODELS = {
    "gate": "(x.sigmoid() @ x).erf()",
    "wave": "x.tanh() * (2 if all(map(bool, x.shape)) else 3)",
}
BACKEND = """
import json
from pathlib import Path

def scale():
    return json.loads(Path("scale.json").read_text())

def for_sigmoid(graph):
    return graph

def never():
    return 1

def backend(graph, inputs):
    if "sigmoid" in graph.code:
        graph = for_sigmoid(graph)
        return lambda *inputs: [output * scale() for output in graph(*inputs)]
    return graph
"""
LOOP = "_inductor/codegen/cpp.py"


def write_models(root):
    for name, expression in MODELS.items():
        text = f"import torch\ndef build():\n    return lambda x: {expression}, (torch.randn(16, 16) / 4,)\n"
        (root / f"{name}.py").write_text(text)
    return [f"--model={name}.py:build" for name in MODELS]


def replace(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


class Series:
    """Each run is the baseline of the next."""

    def __init__(self, root, *options, **variables):
        self.root, self.variables, self.count = root, variables, 0
        assert self.run(*write_models(root), "--accuracy", "--coverage", *options).code == 0

    def run(self, *options):
        done = invoke(self.root, "run", *options, **self.variables)
        self.count += 1
        done.out = done.out.rename(self.root / str(self.count))
        return done

    def since(self, *options):
        self.last = self.run("--since", self.count, *options)
        assert all(row["skip"] == "not affected" for row in self.last.rows if row["status"] == "skipped")
        return self.last.code, *(row["status"] for row in self.last.rows)


@pytest.mark.slow
def test_an_edit_to_inductor_from_start_to_finish(tmp_path, own_caches):
    codegen = linked_torch(tmp_path / "site", LOOP)
    codegen.write_text(codegen.read_text() + "\ndef never():\n    return 1\n")
    series = Series(tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert series.since() == (2, "skipped", "skipped")

    codegen.write_text("# A comment moves every line.\n" + codegen.read_text())
    assert series.since() == (0, "skipped", "skipped")

    replace(codegen, "def never():\n    return 1", "def never():\n    return 2")
    assert series.since() == (2, "skipped", "skipped")
    assert f"No case executed this changed code:\n  torch/{LOOP}: never\n" in series.last.stdout

    replace(codegen, "(decltype({x})(1) + {x}.neg().exp())", "({x}.neg().exp() + decltype({x})(1))")
    assert series.since() == (0, "pass", "skipped")
    code, text = call(compare, tmp_path / "1", series.last.out, "--code")
    assert (code, "changed in 1 of 1 cases:\n  gate.py:build\n" in text) == (0, True)
    assert [line[0] for line in text.splitlines() if ".neg().exp()" in line] == ["-", "+"]
    gate, wave = folder.read(tmp_path / "1").results
    assert (gate.kernels, wave.kernels, gate.compile_time) == (2, 1, None)

    # The kernels were kept, so the last run built few. The code that builds them must still count.
    coverage = folder.read(series.last.out).read_coverage()
    first = folder.read(tmp_path / "1").read_coverage()
    assert coverage.files["torch/_inductor/codecache.py"] == first.files["torch/_inductor/codecache.py"]
    assert len(coverage.files["torch/backends/cpu/__init__.py"].functions) > 1  # which names the machine
    # Dynamo reads this function and never calls it.
    name = "torch/_dynamo/polyfills/builtins.py"
    lines = Path(torch.__file__).parents[1].joinpath(name).read_text().splitlines()
    decorator = next(number for number, line in enumerate(lines) if line.startswith("def all("))
    assert coverage.files[name].functions[decorator] >> 1 == 1 << list(coverage.cases).index(wave.case.id)


@pytest.mark.slow
def test_edits_to_a_backend_its_data_and_a_model(tmp_path, own_caches):
    (backend := tmp_path / "vendor.py").write_text(BACKEND)
    (tmp_path / "scale.json").write_text("1")
    series = Series(tmp_path, "--backend=vendor.py:backend")
    assert {(len(each.code_digest), each.kernels) for each in folder.read(tmp_path / "1").results} == {
        (16, None)
    }

    replace(backend, "def never():\n    return 1", "def never():\n    return 2")
    assert series.since() == (2, "skipped", "skipped")

    (tmp_path / "scale.json").write_text("1.5")
    assert series.since() == (1, "fail_accuracy", "skipped")

    replace(tmp_path / "wave.py", "/ 4", "/ 5")
    assert series.since() == (1, "skipped", "pass")
    assert "These failed earlier" in series.last.stdout
    for status, code in (("pass", 1), ("fail_accuracy", 0)):
        (tmp_path / "e.csv").write_text(ours(f"{series.last.rows[0]['case']},{status},,"))
        replace(backend, "import json", "import json  # a comment")
        assert series.since("--expected=e.csv") == (code, "skipped", "skipped")

    (tmp_path / "scale.json").write_text("1")
    replace(backend, "    return graph\n\ndef never", "    __import__('os').abort()\n\ndef never")
    assert series.since() == (1, "crash", "skipped")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--since=plain"], "Make a run with --coverage"),
        (["--since=damaged"], "coverage.json.gz is damaged"),
        (["--since=damaged", "--training"], "Leave them out"),
        (["--since=damaged", "--resume"], "Drop --resume"),
        (["--model=resnet18", "--coverage", "--executor=slurm"], "slurm"),
    ],
)
def test_a_bad_request_is_refused(cli, tmp_path, words, cause):
    write_run(tmp_path / "plain", [result("resnet18")], suites=("torchvision",), models=("resnet18",))
    manifest = json.loads((tmp_path / "plain/run.json").read_text())
    manifest["options"]["settings"]["coverage"] = True
    damaged = shutil.copytree(tmp_path / "plain", tmp_path / "damaged")
    (damaged / "run.json").write_text(json.dumps(manifest))
    (damaged / folder.COVERAGE).write_text("not gzip")
    done = cli("run", *words, f"--directory={tmp_path}")
    assert (done.code, cause in done.stderr) == (2, True), done.stderr
