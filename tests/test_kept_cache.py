"""Kept caches and toolchains that are damaged, unusable or not private, and disks that are full."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from conftest import COMMAND, UNRULY, repeated

from compilebench.errors import UserError
from compilebench.records.case import Case
from compilebench.records.environment import Environment
from compilebench.records.options import Settings
from compilebench.records.result import Result, Status
from compilebench.sweep.attempts import Attempts
from compilebench.sweep.cache_home import cache_home
from compilebench.sweep.kept_cache import ModelCache
from compilebench.sweep.kept_toolchain import kept_toolchain
from compilebench.system import disk

CASE = Case(suite="s", name="m")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "compilebench"


def test_a_damaged_cache_is_mended(cli, home):
    def sweep():
        backend = f"--backend={UNRULY}:trusts_its_cache"
        run = cli("run", f"--model={UNRULY}:plain", backend, "--cache=keep", "--accuracy")
        (row,) = run.rows
        shutil.rmtree(run.out)
        return row["status"], row["notes"]

    assert sweep() == ("pass", "")
    next(home.rglob("factor")).write_text("2")
    status, note = sweep()
    assert (status, "That gave fail_accuracy" in note) == ("pass", True)
    assert [file.read_text() for file in home.rglob("factor")] == ["1"]


@pytest.mark.parametrize(
    ("attempts", "reported", "mends"),
    [
        ("KEPT pass", "pass", False),
        ("KEPT crash, EMPTY pass", "pass", True),
        ("KEPT crash batched, EMPTY pass, REFILLED pass batched", "pass", True),
        ("KEPT crash batched, EMPTY pass, REFILLED crash batched, REFILLED pass", "flaky", False),
        ("KEPT fail_accuracy batched, EMPTY fail_accuracy", "fail_accuracy", False),
        ("KEPT fail_accuracy, EMPTY pass, KEPT pass", "flaky", False),
        ("KEPT fail_accuracy, EMPTY pass, KEPT fail_accuracy, REFILLED pass", "pass", True),
        (
            "KEPT fail_accuracy, EMPTY pass, KEPT fail_accuracy, REFILLED fail_accuracy",
            "fail_accuracy",
            False,
        ),
    ],
)
def test_a_failure_on_a_kept_cache_is_tried_again_cold(attempts, reported, mends):
    plan, final = Attempts(Settings(accuracy=True, cache="keep")), None
    for cache, status, *batched in map(str.split, attempts.split(", ")):
        assert (final, plan.next.cache.name) == (None, cache)
        assert plan.next.unity_build or not batched
        final = plan.record(Result(case=CASE, status=Status(status), batched=bool(batched)))
    assert (final.status, plan.replaces_cache, bool(final.notes)) == (reported, mends, mends)


def test_mending_takes_nothing_from_a_case_that_is_running(tmp_path):
    first, second, reader = (ModelCache(tmp_path, CASE) for _ in range(3))
    (reader.kept / "old").touch()
    for cache, name in ((first, "first"), (second, "second")):
        (cache.start_replacement() / name).touch()
    for cache in (first, second):
        cache.mend()
        cache.release()
    assert (reader.kept / "old").exists()
    reader.release()
    assert not reader.kept.exists()
    later = ModelCache(tmp_path, CASE)
    assert {file.name for file in later.kept.iterdir()} == {"first", "second", "lock"}
    later.release()


@pytest.mark.parametrize("damage", [lambda file: file.write_text("hexder"), Path.unlink])
def test_a_damaged_toolchain_is_prepared_again(damage, home, tmp_path):
    environment = Environment.model_construct(torch_path="none", compiler="", cpu="", executable="")

    def was_kept():
        prepared = Path(tempfile.mkdtemp(dir=tmp_path), "toolchain")
        with kept_toolchain(environment, prepared):
            found = prepared.exists()
            prepared.mkdir(exist_ok=True)
            (prepared / "header").write_text("header")
        return found

    assert [was_kept(), was_kept()] == [False, True]
    damage(next(home.rglob("header")))
    assert [was_kept(), was_kept()] == [False, True]


@pytest.mark.parametrize(("mode", "is_trusted"), [(0o755, True), (0o775, False), (0o777, False)])
def test_the_cache_home_is_made_private(mode, is_trusted, home):
    assert cache_home().stat().st_mode & 0o777 == 0o700
    (home / "toolchains").mkdir(0o755)
    home.chmod(mode)
    assert (cache_home().stat().st_mode & 0o777, (home / "toolchains").exists()) == (0o700, is_trusted)


def test_another_users_cache_home_is_not_used(home, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(UserError, match="belongs to another user"):
        cache_home()


def test_an_unusable_cache_home_is_refused_before_any_case(cli, home):
    home.touch()
    run = cli("run", f"--model={UNRULY}:plain", "--backend=eager", "--cache=keep")
    assert (run.code, f"{home}: it is not a folder" in run.stderr, run.out.exists()) == (2, True, False)


def test_a_full_disk_is_the_cause_of_whatever_failed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**9, free=10**7))
    with pytest.raises(disk.DiskFullError, match=f"{tmp_path}, is full"), disk.suspected(disk.temporary()):
        raise UserError("install g++")


def test_a_case_without_disk_space_is_left_unfinished_and_a_closed_pipe_stops_nothing(cli, tmp_path):
    (tmp_path / "full").touch()
    models = repeated("--model", UNRULY, "plain", "needs_space")
    run = cli("run", *models, "--backend=eager", "--accuracy", "--jobs=1")
    assert (run.code, [row["skip"] for row in run.rows]) == (2, ["", "not finished"])
    assert "to finish: compilebench run --resume --out run" in run.stderr

    (tmp_path / "full").unlink()
    (tmp_path / "elsewhere").mkdir()
    reader, writer = os.pipe()
    os.close(reader)
    for words in (["run", "--resume", "--out"], ["show"]):
        command = [*COMMAND, *words, run.out]
        done = subprocess.run(
            command, cwd=tmp_path / "elsewhere", stdout=writer, stderr=subprocess.PIPE, check=False
        )
        assert (done.returncode, done.stderr) == (0, b"")
    os.close(writer)
    assert [row["status"] for row in run.rows] == ["pass", "pass"]
