import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from conftest import COMMAND, SMALL, TESTS, Invocation, repeated
from records import result, write_run

from compilebench.errors import UserError
from compilebench.records.options import Cluster, Options
from compilebench.runs import folder
from compilebench.sweep.slurm.job import ENDING, Ending
from compilebench.sweep.slurm.queue import Queue, SlurmError
from compilebench.sweep.slurm.watch import Shard, Watch

TOOL = TESTS.parent / "tools" / "slurm"
SECRET = "hunter2-hunter2"
ON_SLURM = ["--accuracy", "--executor", "slurm"]


class ScriptedQueue:
    """Each job leaves what `act` writes, and Slurm is away the first time that it is asked."""

    def __init__(self, act):
        self.act, self.jobs, self.asked = act, [], 0

    def submit(self, task, path, cluster):
        self.jobs.append(task.options.selection.only)
        (path / "start-0001").mkdir(parents=True)
        self.act(path / "start-0001", len(self.jobs))
        return str(len(self.jobs))

    def states(self):
        self.asked += 1
        if self.asked == 1:
            raise SlurmError("squeue failed.")
        return {"1": ("NODE_FAIL", "")}


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.setattr("compilebench.sweep.slurm.watch.POLL_S", (0, 0))

    def follow(act):
        run = folder.read(write_run(tmp_path / "run", [result(name, None) for name in "abc"]))
        (run.path / "slurm").mkdir()
        queue = ScriptedQueue(act)
        watch = Watch(run, queue, Cluster(), Options(), print)
        watch.follow([Shard("1/1", [case.id for case in run.manifest.cases])], None)
        return watch, [len(cases) for cases in queue.jobs]

    return follow


def end(start, **fields):
    (start / ENDING).write_text(Ending(**fields).model_dump_json())


def test_a_lost_job_is_replaced_a_bounded_number_of_times(follow, capsys):
    watch, sizes = follow(lambda start, job: job == 1 and write_run(start / "run", [result("a")]))
    assert sizes == [3, 2, 2]
    assert [each.skip for each in folder.read(watch.run.path).results] == [None, *["not finished"] * 2]
    said = capsys.readouterr().out
    assert all(words in said for words in ("Waiting for Slurm", "lost (NODE_FAIL)", "given up after 3 jobs"))


def test_a_refusal_is_shown_and_not_retried(follow, capsys):
    watch, sizes = follow(lambda start, _: end(start, refusal="no C++ compiler."))
    assert (sizes, watch.refusals) == ([3], ["no C++ compiler."])
    assert "stopped: no C++ compiler." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("why", "is_final"), [("(PartitionNodeLimit)", False), ("(PartitionTimeLimit)", True)]
)
def test_a_job_waits_for_drained_nodes_but_not_for_a_limit(follow, monkeypatch, why, is_final):
    states = iter([{"1": ("PENDING", why)}, {}])
    monkeypatch.setattr(ScriptedQueue, "states", lambda _: next(states))
    watch, _ = follow(lambda start, _: end(start))
    assert bool(watch.refusals) == is_final


def test_a_case_that_died_with_its_job_is_run_again(follow):
    killed = {"status": "crash", "exit_code": -signal.SIGTERM}

    def act(start, job):
        if job == 1:
            write_run(
                start / "run",
                [result("a", "crash", exit_code=-signal.SIGSEGV), result("b", **killed)],
                {"cpu": "first"},
            )
        else:
            write_run(start / "run", [result("b"), result("c", **killed)], {"cpu": "second"})
            end(start)

    watch, sizes = follow(act)
    run = folder.read(watch.run.path)
    assert sizes == [3, 2]
    assert [(each.status, run.manifest.origin(each.case).environment.cpu) for each in run.results] == [
        ("crash", "first"),
        ("pass", "second"),
        ("crash", "second"),
    ]


def test_without_submitit(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "submitit", None)
    with pytest.raises(UserError, match="pip install submitit"):
        Queue(tmp_path)


@pytest.mark.parametrize(
    ("what", "message"),
    [(["--model", f"{SMALL}:mlp"], "needs sbatch"), (["--suite", "tim"], "unknown suite")],
)
def test_a_bad_request_leaves_no_folder(cli, tmp_path, what, message):
    done = cli("run", *what, *ON_SLURM, PATH=str(tmp_path))
    assert (done.code, message in done.stderr, done.out.exists()) == (2, True, False)


@pytest.fixture
def slurm(monkeypatch):
    if not shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"):
        pytest.skip("slurmctld is not installed")
    started = subprocess.run([TOOL, "start"], stdout=subprocess.PIPE, text=True, check=True)
    monkeypatch.setenv("SLURM_CONF", started.stdout.strip().partition("=")[2])
    yield
    subprocess.run([TOOL, "stop"], check=True)


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.1)


@pytest.mark.slow
def test_a_real_slurm_survives_a_cancelled_job_and_a_killed_submitter(slurm, cli, tmp_path, monkeypatch):
    gate, out = tmp_path / "gate", tmp_path / 'it\'s a "run" #1; $(touch pwned)'
    monkeypatch.setenv("GATE", str(gate))
    monkeypatch.setenv("HUB_TOKEN", SECRET)
    models = repeated("--model", SMALL, "mlp", "unloadable", "wrong_shape")
    sweep = ["run", *models, "--backend", f"{SMALL}:waits_for_a_file", *ON_SLURM]

    for *flags, message in (
        ("--slurm-partition", "nowhere", "invalid partition"),
        ("--slurm-cpus", "9999", "cannot give a job these CPUs"),
    ):
        refused = cli(*sweep, *flags)
        assert (refused.code, message in refused.stderr, refused.out.exists()) == (2, True, False)

    command = [*COMMAND, *sweep, "--slurm-shards", "3", "--slurm-cpus", "1", "--out", out]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as first:
        try:
            wait_for(gate.with_suffix(".waiting"), first)
            job = next(line for line in first.stdout if line.startswith("Shard 1/3")).split()[3].strip(":")
            gate.with_suffix(".waiting").unlink()
            subprocess.run(["scancel", job], check=True)
            assert any("lost (CANCELLED)" in line for line in first.stdout)
            wait_for(gate.with_suffix(".waiting"), first)
        finally:
            first.send_signal(signal.SIGKILL)
    gate.touch()
    resume = [*COMMAND, "run", "--resume", "--out", out, "--executor", "slurm"]
    done = subprocess.run(resume, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert (done.returncode, done.stderr) == (1, "")
    assert {name: row["status"] for name, row in Invocation(1, "", "", out).by("name").items()} == {
        "mlp": "pass",
        "unloadable": "model_fail_to_load",
        "wrong_shape": "eager_fail_to_run",
    }
    assert subprocess.check_output(["squeue", "--noheader"]) == b""
    assert not [file for file in out.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()]
    assert not (tmp_path / "pwned").exists()
