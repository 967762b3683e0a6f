"""Sweeps in which something dies: a case, or the sweep itself."""

import itertools
import os
import signal
import subprocess
import time

import psutil
import pytest
from conftest import COMMAND, PLANTED, SMALL, read_csv, repeated, until
from faults.planted import FATAL

from compilebench.records.case import Case
from compilebench.records.options import Settings
from compilebench.records.protocol import PausableClock
from compilebench.records.result import Result
from compilebench.sweep.attempts import Attempts
from compilebench.system import machine

TWO_CORES = pytest.mark.skipif(machine.cores() < 2, reason="needs two cases at once")


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_each_fatal_backend_gets_its_status_and_the_sweep_goes_on(cli):
    backends = repeated("--backend", PLANTED, *FATAL, "faithful")
    run = cli(
        "run", "--model", f"{SMALL}:mlp", *backends, "--timeout", 12, "--memory-limit", "2G", "--accuracy"
    )
    rows = run.by("backend")
    assert {name: row["status"] for name, row in rows.items()} == {**FATAL, "faithful": "pass"}
    assert run.code == 1
    for name in ("segfaults", "exits_quietly", "hangs", "eats_memory"):
        assert rows[name]["reason"].endswith("while compiling or running compiled code")
        assert rows[name]["error_ratio"] == rows[name]["speedup"] == ""
    assert rows["raises"]["reason"].endswith('planted <b>"error"</b>, =1+1 second line')
    assert "\x1b" not in run.stdout
    assert rows["hangs"]["repro"] in run.stdout
    assert any("in hangs" in log.read_text() for log in (run.out / "logs").iterdir())


@pytest.mark.parametrize(
    "ending", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGKILL], ids=["ctrl-c", "kill-9"]
)
def test_a_stopped_sweep_loses_nothing_leaves_nothing_and_resumes(ending, cli, tmp_path):
    gate, scratch = tmp_path / "gate", tmp_path / "scratch"
    scratch.mkdir()
    request = [
        "run",
        "--model",
        f"{SMALL}:mlp",
        "--backend",
        "eager",
        "--backend",
        f"{SMALL}:waits_for_a_file",
    ]
    request += ["--accuracy", "--jobs", "1"]
    environment = os.environ | {"GATE": str(gate), "TMPDIR": str(scratch)}
    sweep = psutil.Popen(
        [*COMMAND, *request, "--out", "run"],
        cwd=tmp_path,
        env=environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    until(gate.with_suffix(".waiting").exists)
    assert "in use by another sweep" in cli(*request, "--resume").stderr
    family = sweep.children(recursive=True)
    (child,) = (process for process in family if process.name() == "sleep")
    os.killpg(os.getpgid(child.pid), signal.SIGSTOP)  # as if another case were being timed
    sweep.send_signal(ending)
    assert sweep.wait() == (130 if ending == signal.SIGINT else -ending)
    until(lambda: not any(map(alive, family)))
    assert not list(scratch.iterdir())

    first, second = read_csv(tmp_path / "run" / "results.csv")
    assert (first["status"], second["status"]) == ("pass", "skipped")
    assert second["reason"].startswith("not finished")
    (finished,) = (tmp_path / "run" / "cases").iterdir()
    written = finished.stat().st_mtime_ns
    assert "already holds a run" in cli(*request).stderr
    assert "seed: was None, is now [3]" in cli(*request, "--resume", "--seed", 3).stderr
    gate.touch()
    if ending == signal.SIGINT:
        assert "OMP_PLACES" in cli(*request, "--resume", OMP_PLACES="cores").stderr
    resumed = cli(*(request if ending == signal.SIGINT else ["run"]), "--resume", GATE=str(gate))
    assert (resumed.code, [row["status"] for row in resumed.rows]) == (0, ["pass", "pass"])
    assert finished.stat().st_mtime_ns == written


@TWO_CORES
def test_a_timed_case_has_the_machine_and_the_pause_counts_toward_nothing(cli, tmp_path):
    backends = repeated("--backend", SMALL, "logs_its_calls", "ticks_while_compiling")
    run = cli("run", "--model", f"{SMALL}:mlp", *backends, TICKS=str(tmp_path))
    timed, ticks = ([*map(float, (tmp_path / name).read_text().split())] for name in ("timed", "compiling"))
    # Three checked calls come before.
    # After come memory, a check, a watched call, three on other weights and a trace.
    start, end = timed[3], timed[-8]
    assert ticks[0] < end and start < ticks[-1], "the two cases did not overlap"
    assert not [tick for tick in ticks if start + 0.05 < tick < end]
    pause = max(later - earlier for earlier, later in itertools.pairwise(ticks))
    row = run.by("backend")["ticks_while_compiling"]
    backend_s = float(cli("show", "run", "ticks_while").stdout.split("backend  ")[1].split()[0])
    assert backend_s == pytest.approx(ticks[-1] - ticks[0] - pause, abs=pause / 2)
    assert row["compiled_alone"] == "False"


@pytest.mark.parametrize(
    ("statuses", "reported", "reason"),
    [
        (["fail_to_run", "pass"], "flaky", "attempts disagreed (fail_to_run, pass). The first: why"),
        (["fail_accuracy"] * 3, "fail_accuracy", "why"),
    ],
)
def test_retries_tell_flaky_from_broken(statuses, reported, reason):
    attempts, case = Attempts(Settings(retries=2)), Case(suite="s", name="m")
    *earlier, final = (attempts.record(Result(case=case, status=each, reason="why")) for each in statuses)
    assert earlier == [None] * len(earlier)
    assert (final.status, final.reason, final.status.is_failure) == (reported, reason, True)


def test_the_clock_stands_still_while_paused(tmp_path):
    worker, supervisor = PausableClock(tmp_path), PausableClock(tmp_path)
    supervisor.add_pause(1000)
    assert time.monotonic() - worker() == pytest.approx(1000, abs=1)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000", "a/memory.max": "5000"}),
        (
            "4:memory:/a\n2:cpu,cpuacct:/gone",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/a/memory.limit_in_bytes": "6000",
                "memory/a/memory.stat": "cache 900\ntotal_rss 1000",
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_container_limits_are_respected(membership, files, tmp_path):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine.cores(tmp_path, tmp_path / "membership") == 1
    assert machine.free_memory(tmp_path, tmp_path / "membership") == 5000


def test_affinity_is_respected():
    code = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    code += "; import compilebench.system.machine as m"
    assert subprocess.check_output([COMMAND[0], "-c", code + "; print(m.cores())"], text=True) == "1\n"
