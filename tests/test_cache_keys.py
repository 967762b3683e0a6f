"""A kept graph is reused only while all the code that could have shaped it is unchanged."""

import gc
import os
import runpy
import sys
import time
import types

import pytest
import torch
from conftest import invoke

from compilebench.worker.compile import cache_keys

LIBRARY = """
import torch
from torch._inductor import lowering


@torch.library.custom_op("acme::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2


double.register_fake(torch.empty_like)


@lowering.register_lowering(torch.ops.acme.double.default)
def _(x):
    import acme_kernels  # only while compiling

    return lowering.mul(x, acme_kernels.FACTOR)
"""
MODEL = "import acme, torch\ndef build():\n    return (lambda x: acme.double(x.sin())), torch.randn(8)\n"


@pytest.mark.slow
def test_a_kept_graph_does_not_outlive_an_edit_to_a_librarys_lowering(tmp_path):
    site = tmp_path / "site-packages"
    site.mkdir()
    (site / "acme.py").write_text(LIBRARY)
    (tmp_path / "net.py").write_text(MODEL)

    def status(factor):
        (site / "acme_kernels.py").write_text(f"FACTOR = {factor}\n")
        (folder := tmp_path / factor).mkdir()
        flags = "--model", tmp_path / "net.py:build", "--accuracy", "--cache", "keep"
        return invoke(folder, "run", *flags, PYTHONPATH=str(site)).rows[0]["status"]

    assert [status("2"), status("2.5")] == ["pass", "fail_accuracy"]


@pytest.fixture
def tag(tmp_path, monkeypatch):
    """Runs a case that imports some files before it compiles and some while it does, and gives its tag."""
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    for name in ("early", "late"):
        (tmp_path / name).write_text("1")

    def run(early=("early",), late=("late",), meanwhile=lambda: None, finishes=True):
        with monkeypatch.context() as patch, torch.compiler.config.patch(cache_key_tag=""):
            patch.setattr(cache_keys, "IMPORTED_NS", time.time_ns())
            keys = cache_keys.GraphCacheTag(tmp_path / "cache", "case")
            for names, then in ((early, keys.reuse), (late, meanwhile)):
                for name in names:
                    patch.setitem(sys.modules, name, types.SimpleNamespace(__file__=str(tmp_path / name)))
                then()
            if finishes:
                keys.save()
            return torch.compiler.config.cache_key_tag

    gc.freeze()  # as the fork server does, which also hides what other tests have left
    run(finishes=False)  # pydantic imports a part of itself on first use, which would count as a change
    yield run
    gc.unfreeze()


def test_the_tag_lasts_until_any_imported_file_changes(tag, tmp_path):
    tags = [tag(), tag(late=()), tag()]
    assert len(set(tags)) == 1
    for name in ("early", "late"):
        before = (tmp_path / name).stat()
        (tmp_path / name).write_text("2")
        os.utime(tmp_path / name, ns=(before.st_atime_ns, before.st_mtime_ns))  # as an installer may
        tags.append(tag())
    tags.append(tag(early=()))
    assert len(set(tags)) == 4


def test_a_plug_in_that_is_run_from_its_file_is_part_of_the_tag(tag, tmp_path):
    (plug_in := tmp_path / "plug_in.py").write_text("def lowering(): return 1")
    registered = runpy.run_path(str(plug_in))["lowering"]
    time.sleep(0.02)
    assert (first := tag()) == tag()
    plug_in.write_text(f"def lowering(): return {registered() + 1}")
    assert tag() != first


def test_the_tag_is_not_kept_after_a_crash_or_an_edit_during_the_run(tag, tmp_path):
    def edit():
        time.sleep(0.02)  # a file's times have the resolution of the kernel's tick
        (tmp_path / "late").write_text("3")

    assert tag() == tag(finishes=False) != tag(meanwhile=edit) != tag()


def test_code_that_is_garbage_is_no_part_of_the_tag(tag, tmp_path):
    (script := tmp_path / "script.py").write_text("def unused(): pass\nunused.cycle = unused")
    time.sleep(0.02)
    first = tag()
    gc.disable()
    try:
        runpy.run_path(str(script))
        assert tag() == first
    finally:
        gc.enable()
