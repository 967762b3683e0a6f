"""Models as people write them, which must work or be given their true reason."""

import itertools

import pytest
import torch
from conftest import repeated, script, trace
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from compilebench import check

HEADER = "import sys\nimport torch\n"
BUILD = "def build():\n    return torch.nn.Linear(WIDTH, 2), (torch.randn(3, WIDTH),)\n"
FILES = {
    "parses.py": "import argparse\nparser = argparse.ArgumentParser()\n"
    f"parser.add_argument('--width', default=5)\nWIDTH = parser.parse_args().width\n{BUILD}",
    "indexes.py": f"WIDTH = int(sys.argv[1]) if len(sys.argv) > 1 else 5\n{BUILD}",
    "pkg/__init__.py": "",
    "pkg/sizes.py": "WIDTH = 5\n",
    "pkg/nets/model.py": f"from ..sizes import WIDTH\nimport pkg.sizes\n{BUILD}",
    "plain/sizes.py": "WIDTH = 5\n",
    "plain/model.py": f"from .sizes import WIDTH\n{BUILD}",
    "json/sizes.py": "WIDTH = 5\n",
    "json/model.py": f"from .sizes import WIDTH\n{BUILD}",
    "time.py": f"WIDTH = 5\n{BUILD}",
    "spawns.py": """
class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return torch.randn(5), index


def build():
    batches = torch.utils.data.DataLoader(Data(), 4, num_workers=1, multiprocessing_context="spawn")
    return torch.nn.Linear(5, 2), batches
""",
    # It is imported under another name, and its lambda cannot be pickled, so its loader must be forked.
    "forks/time.py": """
def build():
    batches = torch.utils.data.DataLoader(range(12), 4, num_workers=1, collate_fn=lambda _: torch.randn(4, 5))
    return torch.nn.Linear(5, 2), batches
""",
    "chooses.py": f"import multiprocessing\nmultiprocessing.set_start_method('spawn')\nWIDTH = 5\n{BUILD}",
}


def test_files_are_imported_as_python_would_import_them(cli, tmp_path):
    for name, text in FILES.items():
        (tmp_path / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "src" / name).write_text(HEADER + text)
    models = [f"src/{name}" for name, text in FILES.items() if "def build" in text]
    flags = [word for model in models for word in repeated("--model", model, "build")]
    done = cli("run", *flags, "--backend", "eager", "--accuracy")
    found = {row["name"]: (row["status"], row["params"]) for row in done.rows}
    assert found == {f"{model}:build": ("pass", "12") for model in models}, done.stdout
    assert done.stderr == ""


def test_a_data_loader_gives_the_first_calls_without_its_labels():
    data = torch.randn(40, 8)
    wrong_on = data[8:12]

    def backend(graph, _):
        return lambda *args: [out + any(torch.equal(a, wrong_on) for a in args) for out in graph(*args)]

    result = check(nn.Linear(8, 2), DataLoader(TensorDataset(data, torch.arange(40)), 4), backend=backend)
    assert result.reason.startswith("call 3, output")
    assert result.notes == ("the model has no argument for item 1 of each batch, which is left out",)


@pytest.mark.parametrize(
    ("model", "batch"),
    [
        (lambda x, y: x * y, lambda: (torch.randn(4), torch.randn(4))),
        (lambda x: x.sin(), lambda: {"x": torch.randn(4), "labels": torch.ones(4)}),
        (lambda batch: batch["x"].sin(), lambda: {"x": torch.randn(4)}),
        (torch.sin, lambda: torch.randn(4)),
    ],
)
def test_any_iterable_of_batches_will_do(model, batch):
    assert check(model, (batch() for _ in itertools.count()), backend="eager")


@pytest.mark.parametrize("batch", [lambda x: x, lambda x: (x,), lambda x: (x, 0), lambda x: {"input": x}])
def test_a_list_that_cannot_be_one_call_holds_batches(batch):
    result = check(nn.Tanh(), [batch(torch.randn(4)) for _ in range(3)], backend="eager")
    assert (result.status, result.calls_checked) == ("pass", 6)


def test_a_list_of_arguments_is_one_call():
    assert check(lambda x, y: x * y, [torch.randn(4), torch.randn(4)], backend="eager").calls_checked == 4


def test_an_iterable_without_batches_is_refused():
    with pytest.raises(ValueError, match="has no batch"):
        check(nn.Tanh(), iter(()))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("build", "status", "words"),
    [
        (lambda x: (script(nn.Linear(8, 2)), x), "not_compiled", "TorchScript"),
        (lambda x: (trace(nn.Linear(8, 2), x), x), "not_compiled", "TorchScript"),
        (lambda x: (lambda x: (x - 100).sqrt(), x), "inconclusive", "NaN"),
        (lambda x: (lambda s: s @ x.T, x.to_sparse()), "not_compiled", "sparse"),
        (lambda x: (nn.Linear(8, 2), x.to_sparse_csr()), "not_compiled", "sparse"),
        (
            lambda x: (lambda q: q.dequantize(), torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)),
            "not_compiled",
            "quantized",
        ),
    ],
    ids=["scripted", "traced", "nan", "sparse", "csr", "quantized"],
)
def test_a_model_that_cannot_be_judged_has_its_true_reason(build, status, words, x):
    result = check(*build(x), backend="eager")
    assert (result.status, words in result.reason) == (status, True), result.reason


@pytest.mark.filterwarnings("ignore")
def test_a_traced_part_does_not_stop_the_rest(x):
    part = trace(nn.Linear(8, 8), x)
    assert check(lambda x: part(x.sin()), x, backend="eager").notes[0].startswith("partly captured")
