"""A run folder alone never chooses the code that is run."""

import json
from pathlib import Path

import pytest
from conftest import TESTS, invoke
from records import result, write_run

from compilebench.errors import UserError
from compilebench.records.options import Options, Selection
from compilebench.runs import folder
from compilebench.runs.folder import Run
from compilebench.sweep import permission

TEMPLATE = folder.read(TESTS / "data" / "format-1").manifest
NET = Options(selection=Selection(models=("net.py:build",)))
CATALOG = Selection(suites=("timm",))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The current directory, with a model and a run folder in it."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (project := tmp_path / "project" / "run").mkdir(parents=True)
    for place in (project, project.parent, tmp_path):
        (place / "net.py").write_text("open('ran', 'w')\ndef build(): ...")
    monkeypatch.chdir(project.parent)
    return project.parent


@pytest.fixture
def chosen(project):
    def chosen(options, directory=project, given=None, **variables):
        environment = TEMPLATE.environment.model_copy(update={"variables": variables})
        changes = {"options": options, "directory": str(directory), "environment": environment}
        run = Run(project / "run", TEMPLATE.model_copy(update=changes), {})
        return Path(permission.directories(run, [run.manifest], given)[str(directory)])

    return chosen


@pytest.mark.parametrize(
    ("selection", "axes", "named"),
    [
        ({"models": ("run/net.py:build",)}, {}, "model run/net.py:build"),
        ({"models": ("../net.py:build",)}, {}, "model ../net.py:build"),
        ({"models": ("someone/a-model",)}, {}, "model someone/a-model"),
        ({"suites": ("run/mine.toml",)}, {}, "suite run/mine.toml"),
        ({"torchbench_dir": "/checkout"}, {}, "TorchBench checkout /checkout"),
        ({}, {"backend": ["run.net:build"]}, "backend run.net:build"),
        ({}, {"backend": ["a.package:backend"]}, "backend a.package:backend"),
        ({}, {"config": ["freezing=true cpp.cxx=./run/cc"]}, "compiler option cpp.cxx=./run/cc"),
    ],
)
def test_what_is_not_the_users_own_is_named(selection, axes, named, chosen, project):
    options = Options(selection=Selection(**selection), axes=axes)
    with pytest.raises(UserError, match=f"yours:\n  {named}\n.*--directory"):
        chosen(options)
    assert chosen(options, given=str(project)) == project


def test_a_users_own_run_is_known_from_any_directory_until_its_code_changes(chosen, project, monkeypatch):
    assert chosen(NET) == project
    with pytest.raises(UserError, match="directory /proc/self/cwd"):
        chosen(NET, "/proc/self/cwd")
    monkeypatch.chdir(project.parent)
    with pytest.raises(UserError, match=r"model net\.py:build"):
        chosen(NET)
    permission.remember(NET, str(project))
    assert chosen(NET) == project
    (project / "net.py").write_text("def build(): 'edited'")
    with pytest.raises(UserError, match=r"model net\.py:build"):
        chosen(NET)


def test_a_link_in_the_run_folder_is_not_the_users_own(chosen, project):
    (project / "run" / "link.py").symlink_to(project / "net.py")
    with pytest.raises(UserError, match="not known to be yours"):
        chosen(Options(selection=Selection(models=("run/link.py:build",))))


def test_a_catalog_run_needs_no_permission_and_keeps_out_of_a_foreign_directory(chosen, project, monkeypatch):
    options = Options(selection=CATALOG, axes={"backend": ["eager"], "config": ["cpp.simdlen=1"]})
    assert chosen(options, project / "run") == chosen(options, project.parent) == project
    with pytest.raises(UserError, match=r"variable LD_PRELOAD=run/a\.so"):
        chosen(options, LD_PRELOAD="run/a.so")
    monkeypatch.chdir(project / "run")
    assert not chosen(options, project / "run").is_relative_to(project)


def test_options_that_no_command_gives_are_refused(chosen):
    with pytest.raises(UserError, match=r"options\.axes\.checkout"):
        chosen(Options(selection=CATALOG, axes={"checkout": ["run"]}))


@pytest.mark.parametrize(
    "words",
    [["run", "--resume"], ["run", "--rerun-failed", "../project/run"], ["triage", "run"]],
    ids=["resume", "rerun", "triage"],
)
def test_a_downloaded_run_folder_runs_nothing_and_is_not_written_through(words, project):
    write_run(project / "run", [result("a", "fail_to_run")], suites=(), models=("net.py:build",))
    manifest = json.loads((project / "run" / "run.json").read_text())
    (project / "run" / "run.json").write_text(json.dumps(manifest | {"directory": str(project / "run")}))
    done = invoke(project, *words)
    assert (done.code, "model net.py:build" in done.stderr, list(project.rglob("ran"))) == (2, True, [])
    if "--rerun-failed" not in words:
        (project / "run" / "logs").symlink_to(project)
        assert "leads out of the run folder" in invoke(project, *words, "--directory=run").stderr
