"""A torch newer than compilebench, in which private names have moved."""

import pytest
import torch
from torch._dynamo import eval_frame, output_graph, utils

from compilebench import check
from compilebench.errors import UserError
from compilebench.records.hooks import Hook
from compilebench.worker import self_test
from compilebench.worker.internals import dynamo


def broken():
    return self_test.misbehaving(self_test.lacking_names(with_inductor=True))


def test_every_hook_works_with_this_torch():
    assert broken() == set()


@pytest.mark.parametrize("event", ["entire_frame_compile", "backend_compile"])
def test_a_renamed_event_is_noticed(event, monkeypatch):
    monkeypatch.setattr(
        dynamo, "PHASE_OF_EVENT", [pair for pair in dynamo.PHASE_OF_EVENT if pair[0] != event]
    )
    assert broken() == {Hook.PHASES}


def test_a_renamed_backward_event_is_noticed(monkeypatch):
    monkeypatch.setattr(dynamo, "BACKWARD_EVENT", "whole_backward_compile")
    assert broken() == {Hook.PHASES}


def test_a_moved_name_loses_only_what_needs_it(monkeypatch, x):
    monkeypatch.delattr(utils, "guard_failures")
    assert broken() == {Hook.COUNTERS}
    result = check(torch.nn.Tanh(), x, backend="eager")
    assert (result.status, result.capture) == ("pass", None)
    assert "needs an update" in result.notes[0]


@pytest.mark.parametrize(
    ("owner", "name"),
    [(output_graph.OutputGraph, "call_user_compiler"), (eval_frame, "_callback_from_stance")],
)
def test_without_a_hook_that_a_verdict_needs_there_is_none(owner, name, monkeypatch):
    monkeypatch.delattr(owner, name)
    with pytest.raises(UserError, match=f"needs an update.*{name}"):
        broken()


RENAMING = """
from torch._dynamo import convert_frame

timed = convert_frame.dynamo_timed
convert_frame.dynamo_timed = lambda key, phase_name=None, **more: timed(key, phase_name and "other", **more)
"""
RECOMPILES = """
import torch

def build():
    return torch.nn.Tanh(), torch.randn(4), torch.randn(4, 4)
"""


def test_a_sweep_leaves_compile_time_empty_and_still_sees_recompiles(cli, tmp_path):
    (tmp_path / "site").mkdir()
    in_the_server = f"import sys\nif '-P' in sys.orig_argv:\n    exec({RENAMING!r})"
    (tmp_path / "site/sitecustomize.py").write_text(in_the_server)
    (tmp_path / "net.py").write_text(RECOMPILES)
    done = cli("run", "--model", "net.py:build", "--backend", "eager", PYTHONPATH=str(tmp_path / "site"))
    (row,) = done.rows
    assert (row["status"], row["compile_s"], row["recompiles"]) == ("pass", "", "1"), done.stdout
    assert float(row["speedup"]) > 0
    assert "needs an update" in row["notes"]
    assert "Warning: compilebench needs an update" in done.stdout
