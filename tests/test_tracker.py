"""What --since decides from link to link of a chain, on a tiny torch and made-up recordings."""

import subprocess
import sys

import pytest
from records import case, result, write_run

from compilebench.records.coverage import Executed
from compilebench.records.options import Options, Selection
from compilebench.runs import folder
from compilebench.sweep.coverage import since
from compilebench.sweep.coverage.tracker import Recording, Tracker
from compilebench.sweep.request import Request

pytestmark = pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")

SOURCE = "def used(): return 1\ndef builds(): return 2\ndef unused(): return 3\n"
MODEL = case("m")


class Chain:
    def __init__(self, root):
        (root / "site/torch").mkdir(parents=True)
        self.file = root / "site/torch/__init__.py"
        self.file.write_text("\n" + SOURCE)
        self.request = Request(Options(selection=Selection(models=("m",))), str(root), (), [], {}, ())
        self.run = folder.read(write_run(root / "run", [result("m")]))
        self.link()

    def edit(self, old, new):
        self.file.write_text(self.file.read_text().replace(old, new))

    def executed(self, *lines):
        return Executed(before_fork={str(self.file): [1]}, in_case={str(self.file): lines}, whole=[])

    def link(self, status="pass", dies=False, meanwhile=lambda: None):
        """Returns how the case ran, and whether the edit is untested."""
        tracker, how = Tracker(self.request, self.run.read_coverage()), "skipped"
        if MODEL.id not in tracker.unaffected:
            is_kept = tracker.may_use_kept_cache(MODEL) and not tracker.has_missed_edit(
                MODEL, self.executed(2)
            )
            executed, how = (self.executed(2), "kept") if is_kept else (self.executed(2, 3), "cold")
            tracker.add(result("m", status), [Recording(None if dies else executed, not is_kept)])
        meanwhile()
        tracker.save(self.run)
        return how, bool(since.why_untested(tracker))


@pytest.fixture
def chain(tmp_path, own_caches, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    return Chain(tmp_path)


def test_code_that_a_kept_cache_hides_still_counts_and_is_run_on_an_empty_one(chain):
    chain.edit("return 1", "return 10")
    assert chain.link() == ("kept", False)
    chain.edit("return 2", "return 20")
    assert chain.link("fail_to_run") == ("cold", False)
    chain.edit("return 10", "return 11")
    assert chain.link() == ("cold", False)


def test_a_case_that_died_always_runs(chain):
    chain.edit("return 1", "return 10")
    chain.link("crash", dies=True)
    assert chain.link() == ("cold", False)


def test_no_other_change_makes_up_for_a_function_that_nothing_executes(chain, monkeypatch):
    chain.edit("return 3", "return 30\nimport math")
    assert chain.link() == ("cold", True)
    chain.edit("return 30", "return 31")
    monkeypatch.setenv("TORCH_LOGS", "output_code")
    assert chain.link() == ("cold", True)
    chain.file.with_name("new.py").write_text("def fresh(): pass")
    assert chain.link() == ("cold", True)


def test_a_save_during_a_sweep_costs_one_more_sweep(chain):
    chain.edit("return 1", "return 10")
    chain.link(meanwhile=lambda: chain.edit("return 3", "return 30"))
    assert chain.link() == ("cold", False)
    chain.edit("return 30", "return 31")
    assert chain.link() == ("skipped", True)


RECORDING = """
import pathlib, subprocess, sys
from compilebench.worker.coverage import Recorder
recorder = Recorder(pathlib.Path())
import helper
recorder.begin_case()
subprocess.run(sys.argv[1:], check=True)
print(*recorder.executed("/torch", ()).whole, sep="\\n")
"""


@pytest.mark.parametrize(("program", "is_whole"), [("sh", False), (sys.executable, True)])
def test_what_a_child_process_may_use_counts_as_a_whole(tmp_path, program, is_whole):
    (tmp_path / "helper.py").touch()
    (tmp_path / "script").touch()
    words = [sys.executable, "-c", RECORDING, program, "script"]
    whole = subprocess.check_output(words, cwd=tmp_path, text=True).splitlines()
    assert (str(tmp_path / "script") in whole, str(tmp_path / "helper.py") in whole) == (True, is_whole)
