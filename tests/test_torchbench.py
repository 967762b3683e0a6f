import os
import socket
import sys
import textwrap
from importlib import metadata
from pathlib import Path

import pytest
import timm
import torch
import torch._inductor.config

from compilebench.catalog.suites import installed
from compilebench.errors import UserError
from compilebench.records.case import Case
from compilebench.records.suite import Entry
from compilebench.worker.state.walk import tensors_in
from compilebench.worker.state.workload import SkipError
from compilebench_suites.huggingface import loader as transformers_loader
from compilebench_suites.torchbench import checkout, loader, quantized

SUITE = installed("torchbench")
MODELS = SUITE.catalog.models

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, small kernels spend their time waiting for the other thread."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def case(name, **fields):
    return Case(suite="torchbench", name=name, **fields)


def entry(name, **args):
    found = SUITE.entry(name)
    if found.needs and not any(metadata.distributions(name=found.needs)):
        pytest.skip(f"needs {found.needs}")
    return found.model_copy(update={"args": found.args | args})


def test_most_models_need_no_extra():
    assert sum(not model.needs for model in MODELS.values()) >= 55


@pytest.mark.parametrize("name", MODELS)
def test_the_catalog_has_the_true_parameter_count(name):
    found = entry(name)
    if found.loader == transformers_loader.__name__:
        assert transformers_loader.count_parameters(case(name), found) == found.params
        return
    with torch.device("meta"):
        own = "net" in found.args
        model = loader.build(found).model if own else timm.create_model(found.args["architecture"])
    assert sum(parameter.numel() for parameter in model.parameters()) == found.params


@pytest.mark.parametrize(
    ("name", "smaller"),
    [
        ("dcgan", {}),
        ("dlrm", {"rows": 100}),
        ("drq", {}),
        ("lennard_jones", {}),
        ("maml_omniglot", {}),
        ("nvidia_deeprecommender", {"items": 100}),
        ("phlippe_resnet", {}),
        ("pytorch_unet", {"height": 17, "width": 23}),
        ("soft_actor_critic", {}),
    ],
)
def test_every_parameter_and_the_input_reach_the_output(name, smaller):
    torch.manual_seed(0)
    workload = loader.load(case(name, batch_size=3), entry(name, **smaller))
    first, second = (tensors_in(workload.model(*call.args))[0] for call in workload.calls[:2])
    assert len(first) == workload.batch_size == 3
    assert (first - second).norm() > 1e-3 * first.norm()
    first.backward(torch.randn_like(first))
    assert all(parameter.grad.to_dense().any() for parameter in workload.model.parameters())


def test_a_fixed_size_ignores_the_batch_size():
    workload = loader.load(case("basic_gnn_sage", batch_size=7), entry("basic_gnn_sage"))
    assert (workload.batch_size, len(workload.calls[0].args[0])) == (1, 10_000)


def test_pretrained_is_passed_on_or_refused(monkeypatch):
    with pytest.raises(UserError, match="without --pretrained"):
        loader.load(case("dcgan", pretrained=True), entry("dcgan"))
    weights = loader.build(entry("squeezenet1_1")).model.state_dict()
    monkeypatch.setattr("torchvision.models.WeightsEnum.get_state_dict", lambda *args, **kwargs: weights)
    model = loader.load(case("squeezenet1_1", pretrained=True), entry("squeezenet1_1")).model
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


def test_a_quantized_model_infers_in_int8_close_to_float():
    def output(source):
        torch.manual_seed(0)
        workload = source.load(case("dcgan", batch_size=16), entry("dcgan"))
        return workload.model, workload.model(*workload.calls[0].args)

    (model, rounded), (_, exact) = output(quantized), output(loader)
    assert not list(model.parameters())
    assert 0 < (rounded - exact).norm() < 0.2 * exact.norm()
    with pytest.raises(SkipError, match="CPU only"):
        quantized.load(case("dcgan", device="cuda"), entry("dcgan"))


BASE = """
import torch, utils
from torchbenchmark.util import env_check

class Base:
    def __init__(self, test, device, batch_size=None, extra_args=()):
        assert utils.OWNER == "checkout"
        torch.manual_seed(env_check.MAIN_RANDOM_SEED)
        torch.manual_seed = lambda seed: None
        self.test, self.batch_size = test, batch_size or 5
        self.model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LayerNorm(4), torch.nn.Dropout())
        self.inputs = [torch.randn(self.batch_size, 4)]
        self.prepare()

    def get_module(self):
        return self.model, self.inputs
"""
HEADER = """
import os, pathlib, socket, subprocess, sys, torch
from torchbenchmark.util.model import Base
HERE = pathlib.Path(__file__).parent

class Model(Base):
    ALLOW_CUSTOMIZE_BSIZE = {flexible}

    def prepare(self):
"""
MESSY = """
torch.set_default_device("meta")
torch.set_default_dtype(torch.float64)
torch.set_grad_enabled(False)
torch.use_deterministic_algorithms(True)
torch.backends.cudnn.benchmark = True
torch._inductor.config.inplace_buffers = False
torch._dynamo.config.suppress_errors = True
os.environ["LEFT_BEHIND"] = "1"
sys.path.append(str(HERE))
(HERE / ".data" / "logs").mkdir(parents=True)
(HERE / "__init__.py").write_text("overwritten")
torch.save(self.inputs, HERE / "inputs.pt")
open("log.txt", "w").close()
os.chdir(HERE)
"""


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """Adds a model to a checkout, given the body of its constructor, and returns its case."""
    root = tmp_path / "clone"

    def write(path, text):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)

    def add(name, body="pass", flexible=True):
        text = HEADER.format(flexible=flexible) + textwrap.indent(body, " " * 8)
        write(f"torchbenchmark/models/{name}/__init__.py", text)
        return case(name, source_dir=str(root), batch_size=3)

    write("utils/__init__.py", "OWNER = 'checkout'")
    write("torchbenchmark/__init__.py", "")
    write("torchbenchmark/util/env_check.py", "MAIN_RANDOM_SEED = 1337")
    write("torchbenchmark/util/model.py", BASE)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.chdir(tmp_path)
    yield add
    for name in [name for name in sys.modules if name.startswith("torchbenchmark")]:
        del sys.modules[name]


def load(wanted, **changes):
    return checkout.load(wanted.model_copy(update=changes), Entry())


def test_a_checkout_changes_neither_the_process_nor_itself(clone, tmp_path, monkeypatch):
    def state():
        return {
            "functions": (torch.manual_seed, torch.save, open, os.mkdir, socket.getaddrinfo),
            "tensors": (torch.ones(1).device, torch.ones(1).dtype, torch.is_grad_enabled()),
            "kernels": (torch.backends.cudnn.benchmark, torch.are_deterministic_algorithms_enabled()),
            "compilers": (torch._inductor.config.inplace_buffers, torch._dynamo.config.suppress_errors),
            "process": (dict(os.environ), list(sys.path), Path.cwd(), sys.modules["utils"]),
            "files": {path: path.is_file() and path.read_text() for path in tmp_path.rglob("*")},
        }

    monkeypatch.setitem(sys.modules, "utils", textwrap)
    messy = clone("messy", MESSY)
    before = state()
    assert load(messy).batch_size == 3
    assert state() == before


def test_a_checkouts_model_is_seeded_and_conditioned(clone):
    plain = clone("plain")
    first, again, other = (load(plain, seed=seed).model for seed in (1, 1, 2))
    assert torch.equal(first[0].weight, again[0].weight)
    assert not torch.equal(first[0].weight, other[0].weight)
    assert first[1].bias.all()
    assert first[2].p == 0


def test_pretrained_keeps_only_weights_that_were_trained(clone):
    trained = clone("trained", "for p in self.model[1].parameters(): p.data = torch.arange(4.0)")
    assert load(trained, pretrained=True).model[0].weight.abs().max() <= 0.5  # as torch draws it
    assert load(clone("fresh"), pretrained=True).model[1].bias.all()


def test_a_checkout_gets_random_weights_instead_of_a_download(clone):
    body = """
import timm, torchvision
timm.create_model("test_resnet", pretrained=True)
self.model = torchvision.models.squeezenet1_1(weights="DEFAULT")
self.inputs = [torch.randn(1, 3, 32, 32)]
"""
    workload = load(clone("eager_to_fetch", body))
    assert workload.model(*workload.calls[0].args).std() > 0.1


def test_a_checkout_connects_only_under_pretrained(clone):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        fetching = clone("fetching", f"socket.create_connection({server.getsockname()}).close()")
        with pytest.raises(UserError, match="needs a download, which --pretrained allows"):
            load(fetching)
        with pytest.raises(BlockingIOError):
            server.accept()
        load(fetching, pretrained=True)
        server.accept()[0].close()


@pytest.mark.parametrize("call", ["subprocess.check_call(['touch', {}])", "os.system('touch ' + {})"])
def test_a_checkout_runs_no_installer(clone, tmp_path, call):
    with pytest.raises(PermissionError, match="touch"):
        load(clone("installing", call.format(repr(str(tmp_path / "installed")))), pretrained=True)
    assert not (tmp_path / "installed").exists()


def test_each_model_of_a_checkout_gets_a_row(clone, cli):
    root = clone("messy", MESSY).source_dir
    clone("fixed", flexible=False)
    clone("needy", "import absent_package")
    clone("refusing", "raise NotImplementedError('CUDA only')")
    flags = "--backend", "eager", "--accuracy", "--batch-size", 3
    rows = cli("run", "--suite", "torchbench", "--torchbench-dir", root, *flags).by("name")
    assert {name: (row["status"], row["batch_size"]) for name, row in rows.items()} == {
        "messy": ("pass", "3"),
        "fixed": ("pass", "5"),
        "needy": ("model_fail_to_load", "3"),
        "refusing": ("skipped", "3"),
    }
    assert "absent_package" in rows["needy"]["reason"]
    assert "CUDA only" in rows["refusing"]["reason"]
    assert rows["messy"]["source"] == root
