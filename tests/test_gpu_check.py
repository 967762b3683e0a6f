"""tools/gpu-check, as far as a CPU can show it."""

import subprocess
import sys
import time

import pytest
from conftest import TESTS
from faults import planted

from compilebench.records.case import Case
from compilebench.records.result import Result, Status
from gpu_check import faults, known
from gpu_check.driver import Driver, Report, passes


def gpu_check(*args):
    words = [sys.executable, TESTS.parent / "tools" / "gpu-check", *map(str, args)]
    return subprocess.run(words, capture_output=True, text=True, check=False)


def test_it_plants_every_fault():
    for name in ("CONTROLS", "WRONG", "WRONG_IN_TRAINING"):
        assert sorted(getattr(faults, name)) == sorted(getattr(planted, name))


@pytest.mark.parametrize(
    ("compiled_error", "right", "wrong"),
    [(4e-7, Status.PASS, Status.FAIL_ACCURACY), (1e-3, Status.FAIL_ACCURACY, Status.PASS)],
)
def test_the_direct_comparison_sets_the_verdict(compiled_error, right, wrong):
    case = Case(suite="user", name="net.py:build")
    assert not known.disagreement(Result(case=case, status=right), 0.0, compiled_error)
    assert known.disagreement(Result(case=case, status=wrong), 0.0, compiled_error)


def test_only_an_unexpected_result_is_a_fault(tmp_path):
    report = Report()
    backends = [f"--backend={faults.PLANTED}:{name}" for name in ("faithful", "dead_layer")]
    driver = Driver("run", "cpu", tmp_path, 2, time.monotonic() + 200, report)
    driver.sweep(["--accuracy", f"--model={faults.PLAIN}:tiny", *backends], passes)
    (fault,) = report.faults
    assert report.checks == 3
    assert "dead_layer" in fault
    assert fault.endswith("expected pass")


def test_a_part_that_overruns_is_stopped_and_fails(tmp_path):
    done = gpu_check("failures", "race", "--device=cpu", "--only=fatal", "--limit=1", "--out", tmp_path)
    assert done.returncode == 1
    assert "stopped at the part's time limit" in done.stdout
    assert "left out: the race" in done.stdout
