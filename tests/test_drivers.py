"""`ab` and `bisect`."""

import os
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from conftest import SMALL, linked_torch
from hypothesis import given
from hypothesis import strategies as st
from records import result, run_in_memory, timed, write_run

from compilebench.analysis.changes import Thresholds
from compilebench.drivers import lending
from compilebench.drivers.bisection import Outcome, judged, judged_for_speed, search
from compilebench.errors import UserError
from compilebench.records.result import Status
from compilebench.runs import folder
from compilebench.runs.run_table import table_of
from compilebench.sweep import turns
from compilebench.sweep.interpreter import Interpreter

GOOD, BAD, SKIPPED = Outcome
WRONG = """
_unedited = aot_eager
def wrong(graph, inputs):
    compiled = _unedited(graph, inputs)
    return lambda *inputs: [output + 1 for output in compiled(*inputs)]
from .registry import _COMPILER_FNS
_COMPILER_FNS["aot_eager"] = wrong
"""


@given(st.lists(st.sampled_from(Outcome), min_size=1, max_size=12))
def test_a_search_ends_at_a_good_and_a_bad_with_only_skips_between(outcomes):
    tried = []
    bad, good = search(len(outcomes), lambda place: tried.append(place) or outcomes[place])
    assert len(tried) == len(set(tried))
    assert (bad is None) == (BAD not in outcomes)
    if bad is not None:
        assert outcomes[bad] is BAD
        assert good is None or outcomes[good] is GOOD
        assert set(outcomes[0 if good is None else good + 1 : bad]) <= {SKIPPED}


def test_a_search_halves():
    tried = []
    assert search(130, lambda place: tried.append(place) or (BAD if place >= 77 else GOOD)) == (77, 76)
    assert len(tried) <= 10


@pytest.mark.parametrize(
    ("status", "reference", "sought", "outcome"),
    [
        ("pass", "float64", "fail_accuracy", GOOD),
        ("fail_accuracy", "float64", "crash", BAD),
        ("fail_to_run", "float64", "pass", BAD),
        ("fail_to_run", "float64", "fail_accuracy", SKIPPED),
        ("crash", "float64", "crash", BAD),
        ("crash", None, "crash", SKIPPED),
        ("model_fail_to_load", None, "pass", SKIPPED),
        ("eager_fail_to_run", None, "eager_fail_to_run", SKIPPED),
    ],
)
def test_only_the_compilers_own_failure_is_blamed(status, reference, sought, outcome):
    assert judged(result("m", status, reference=reference), Status(sought)).outcome is outcome


@pytest.mark.parametrize(("eager", "compiled", "outcome"), [(1, 1.3, BAD), (1, 1.15, GOOD), (1.4, 1.4, GOOD)])
def test_slower_means_beyond_the_threshold_and_the_drift(eager, compiled, outcome):
    first, row = table_of(run_in_memory([timed("a"), timed("b", eager, compiled)])).rows.values()
    assert judged_for_speed(row, first, Thresholds(0.2)).outcome is outcome


def test_sides_alternate_case_by_case_even_if_one_needs_more_attempts():
    order, plans = [], {"old": ["a", "a", "b", "c"], "new": ["a", "b", "c"]}

    def sweep(name, channel):
        side = turns.Turns(channel.detach())
        for case in plans[name]:
            side.wait(case, is_repeat=False)
            order.append(f"{name} {case}")
        side._channel.close()

    pairs = {name: socket.socketpair() for name in plans}
    for name, (_, theirs) in pairs.items():
        threading.Thread(target=sweep, args=(name, theirs), daemon=True).start()
    ended = []
    turns.grant([ours.makefile("rw") for ours, _ in pairs.values()], "pairing", ended.append)
    assert order == ["old a", "new a", "old a", "new b", "old b", "old c", "new c"]
    assert len(ended) == 2


@pytest.fixture
def bare_python(tmp_path):
    """An interpreter that has only torch and what that needs."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    site, ours = next(tmp_path.glob("bare/lib/*/site-packages")), Path(torch.__file__).parents[1]
    for start in ("torch", "functorch", "sympy", "mpmath", "networkx", "filelock", "fsspec", "typing_ext"):
        for entry in ours.glob(f"{start}*"):
            (site / entry.name).symlink_to(entry)
    return tmp_path / "bare/bin/python"


def test_libraries_that_cannot_be_lent_are_named(bare_python):
    python = replace(Interpreter.ask(str(bare_python), os.curdir), abi="another")
    with pytest.raises(UserError, match=r"pip install .*numpy .*pydantic .*scipy"):
        lending.folder_for(python)


@pytest.mark.slow
def test_ab_then_bisect(cli, tmp_path, bare_python):
    with linked_torch(tmp_path / "edited", "_dynamo/backends/debugging.py").open("a") as file:
        file.write(WRONG)
    installed = set(tmp_path.glob("bare/lib/*/site-packages/*"))
    words = f"--model={SMALL}:mlp", "--backend=eager", "--backend=aot_eager", "--out=ab", "--drift=10000"
    done = cli("ab", bare_python, "edited", *words, PYTHONPATH=str(tmp_path / "edited"))
    assert (done.code, "new failure: pass -> fail_accuracy" in done.stdout) == (1, True), (
        done.stdout + done.stderr
    )
    old, new = (folder.read(tmp_path / "ab" / name) for name in ("old", "new"))
    assert old.manifest.pairing == new.manifest.pairing is not None
    assert [[len(each.repeated_compiles) for each in run.results] for run in (old, new)] == [[6, 6], [6, 0]]
    assert set(tmp_path.glob("bare/lib/*/site-packages/*")) - installed <= set(
        tmp_path.glob("bare/**/__pycache__")
    )

    done = cli("bisect", "ab/new", "aot_eager", "ab", bare_python, "bare/lib", "edited")
    assert done.code == 0, done.stdout + done.stderr
    assert "First bad: edited (torch" in done.stdout
    assert "that was skipped: bare/lib\n" in done.stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["ab", "nowhere", sys.executable, "--model=m"], "nowhere does not exist"),
        (["ab", "--model=m", sys.executable], "name the two torches first"),
        (["ab", "true", sys.executable, "--model=m"], "is not Python"),
        (["ab", ".", ".", "--model=m", "--resume"], "--resume does not work with ab"),
        (["ab", sys.executable, sys.executable, "--suite=none"], "could not run: unknown suite"),
        (["bisect", "night", "m", ".", "."], "matches 2 cases"),
        (["bisect", "night", "m1", "."], "at least two"),
    ],
)
def test_a_bad_request_is_refused(cli, tmp_path, words, cause):
    write_run(tmp_path / "night", [result("m1"), result("m2")])
    done = cli(*words)
    assert (done.code, cause in done.stderr) == (2, True), done.stderr
