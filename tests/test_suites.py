import ast
import subprocess
import sys
import zipfile

import pytest
import torch
import torchvision
from conftest import TESTS

from compilebench.catalog.suites import installed
from compilebench.records.case import Case
from compilebench.records.options import Selection
from compilebench.records.suite import Entry
from compilebench.sweep import plan
from compilebench_suites.timm import loader


def test_the_fast_set_is_broad(cli):
    catalog = installed("timm").catalog
    fast = cli("list", "--suite", "timm", "--fast", "--names").stdout.split()
    assert len(catalog.models) == 18
    assert all(map(loader.knows, catalog.models))
    assert 10 <= len(fast) < 18
    assert {catalog.models[name].kind for name in fast} == {"cnn", "hybrid", "transformer"}


def test_a_model_that_is_named_always_runs():
    selection = Selection(models=("vit_base_patch14_dinov2.lvd142m",), fast=True)
    assert [choice.skip for choice in plan.choose(selection, plan.suites_for(selection))] == [None]


@pytest.mark.parametrize(
    "name", ["resnet10t", "test_efficientnet", "test_convnext", "test_nfnet", "test_vit"]
)
def test_every_layer_of_a_conditioned_model_reaches_the_output(name):
    torch.manual_seed(0)
    workload = loader.load(Case(suite="timm", name=name, batch_size=2), Entry())
    model, (first, second, _) = workload.model, (call.args[0] for call in workload.calls)
    with torch.no_grad():
        output = model(first)
        assert (model(second) - output).norm() > 0.05 * output.norm()
        for layer in model.modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
                with layer.register_forward_hook(lambda module, args, out: out * 0):
                    assert (model(first) - output).norm() > 1e-3 * output.norm()


def test_the_supervising_side_never_imports_torch():
    modules = "compilebench.cli.main, compilebench.sweep.diagnose, compilebench.triage.investigation"
    code = f"import sys, {modules}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_wheel_holds_everything_and_does_not_depend_on_torch(tmp_path):
    root = TESTS.parent
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, root], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = set(wheel.namelist())
        metadata = wheel.read(next(name for name in packed if name.endswith("METADATA"))).decode()
    for folder, package in (("compilebench", "compilebench"), ("suites", "compilebench_suites")):
        files = (file for file in (root / folder).rglob("*") if file.suffix in (".py", ".toml", ".jinja"))
        assert {f"{package}/{file.relative_to(root / folder)}" for file in files} <= packed
    required = [
        line for line in metadata.splitlines() if line.startswith("Requires-Dist") and "extra" not in line
    ]
    assert required
    assert not [line for line in required if "torch" in line or "timm" in line]


def test_the_torchvision_catalog_has_every_classifier_and_segmenter():
    listed = torchvision.models.list_models
    expected = {*listed(torchvision.models), *listed(torchvision.models.segmentation)}
    assert set(installed("torchvision").catalog.models) == expected


@pytest.mark.slow
def test_the_small_suites_run_and_call_overhead_stays_out_of_the_mean(cli):
    names = "softmax:3x5", "vhp:mlp", "python_lstm", "lstm", "deepspeech", "squeezenet1_1", "overhead:trivial"
    outcome = cli("run", "--fast", "--backend", "eager", *(f"--model={name}" for name in names))
    rows = {row["name"]: row for row in outcome.rows}
    assert {name for name, row in rows.items() if row["status"] != "pass"} == {"lstm"}
    assert rows["lstm"]["status"] == "not_compiled"
    assert "over 5 timed" in outcome.stdout
    assert float(rows["overhead:trivial"]["overhead_us"]) > 0
    assert float(rows["deepspeech"]["flops_per_s"]) > 0


def test_loaders_import_only_the_public_api():
    files = (TESTS.parent / "suites").rglob("*.py")
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {name for name in modules if name.partition(".")[0] == "compilebench"} == {
        "compilebench.catalog.api"
    }
