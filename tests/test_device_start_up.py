"""Start-up on a machine with an accelerator, which these tests pretend to have."""

import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest
import torch
from torch._dynamo.utils import counters
from torch._inductor import cpu_vec_isa

from compilebench.records import protocol
from compilebench.records.hooks import Hook
from compilebench.sweep.server import fork_server
from compilebench.worker import environment_query
from compilebench.worker.compile import toolchain
from compilebench.worker.internals import start_up

GIB = 2**30
PRELOAD = """
import sys, tempfile, threading, traceback
from pathlib import Path
import psutil, torch

touched = []
def touch(*args):
    touched.append("".join(traceback.format_stack(limit=8)))
    raise RuntimeError
torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 1
torch.cuda._lazy_init = torch._C._cuda_getDeviceCount = torch.xpu._lazy_init = touch

from compilebench.worker import tasks
from compilebench.worker.compile import toolchain
from compilebench.worker.internals import start_up

tasks.preload(None)
toolchain.preload(Path(tempfile.gettempdir()))
assert not touched, touched[0]
assert sys.modules.keys() >= set(start_up.MODULES) - {"triton"}
assert threading.active_count() == 1 and not psutil.Process().children()
"""


@pytest.fixture
def contexts(monkeypatch):
    """Three cards, of which the last is of another kind. Gives those on which a context is made."""
    made = []
    module = SimpleNamespace(
        get_device_name=lambda device: "small" if device == "cuda:2" else "large",
        get_device_properties=lambda _: SimpleNamespace(total_memory=80 * GIB),
        mem_get_info=lambda device: made.append(device) or (70 * GIB, 80 * GIB),
    )
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 3)
    monkeypatch.setattr(torch, "get_device_module", lambda _: module)
    monkeypatch.setattr(environment_query, "_float64_flops", lambda _: 1e12)
    return made


@pytest.mark.parametrize(
    ("requested", "measured", "free"),
    [
        (["cpu"], [], [0, 0, 0]),
        (["cuda:1"], ["cuda:1"], [0, 70, 0]),
        (["cpu", "cuda"], ["cuda:0", "cuda:2"], [70, 79, 70]),
    ],
)
def test_every_card_is_listed_and_few_are_measured(contexts, requested, measured, free):
    cards = environment_query._accelerators(requested)
    assert [card.device for card in cards] == ["cuda:0", "cuda:1", "cuda:2"]
    assert [card.free_bytes / GIB for card in cards] == free
    assert [bool(card.float64_flops) for card in cards] == list(map(bool, free))
    assert contexts == measured


def test_the_float64_rate_is_zero_only_without_float64(monkeypatch):
    monkeypatch.setattr(environment_query, "MATRIX_SIDE", 32)
    assert environment_query._float64_flops("cpu") > 0
    monkeypatch.setattr(torch, "ones", mock.Mock(side_effect=TypeError))
    assert environment_query._float64_flops("cpu") == 0


def test_what_the_server_preloads_touches_no_accelerator(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", PRELOAD], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_the_server_asks_about_gpus_without_starting_the_driver(tmp_path):
    with fork_server(only_cpu=False, directory=str(tmp_path), timed=True):
        (server,) = (child for child in psutil.Process().children() if child.cwd() == str(tmp_path))
        assert server.environ()["PYTORCH_NVML_BASED_CUDA_CHECK"] == "1"


def test_an_accelerators_warm_up_leaves_out_the_cpus_toolchain(tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "internals", internals := mock.MagicMock())
    monkeypatch.setattr(toolchain, "Compilation", mock.MagicMock())
    monkeypatch.setattr(toolchain, "self_test", mock.Mock(misbehaving=lambda _: frozenset()))
    monkeypatch.setattr(toolchain.tempfile, "tempdir", str(tmp_path))
    assert Hook.TOOLCHAIN not in toolchain.warm_up(protocol.WarmUp("meta", tmp_path))
    internals.prepare_toolchain.assert_not_called()


def test_only_a_probe_that_succeeded_is_not_repeated(tmp_path, monkeypatch):
    probed = []
    monkeypatch.setattr(cpu_vec_isa.VecISA, "check_build", lambda _, code: probed.append(code) or code == "a")
    start_up.share_probes(tmp_path)
    try:
        assert [cpu_vec_isa.VecAVX2().check_build(code) for code in "abab"] == [True, False, True, False]
    finally:
        mock.patch.stopall()
    assert probed == ["a", "b", "b"]


def test_a_workers_warm_up_compiles_plainly_and_leaves_no_trace(monkeypatch):
    config, seen = torch._inductor.config, []

    def compile_fx(graph, _, config_patches, **__):
        with config.patch(config_patches):
            seen.append((config.triton.cudagraphs, config.max_autotune))
        return graph

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", compile_fx)
    monkeypatch.setattr(start_up, "wait_for_compile_pool", lambda: seen.append("pool"))
    generator, validates = torch.get_rng_state(), torch.distributions.Distribution._validate_args
    with config.patch({"triton.cudagraphs": True, "max_autotune": True}):
        toolchain.warm_up_worker("cpu")
        assert config.triton.cudagraphs
    assert seen == [(False, False), "pool"]
    assert not counters
    assert torch.equal(torch.get_rng_state(), generator)
    assert torch.distributions.Distribution._validate_args == validates
