"""Edits to torch's Python source, which leave its version as it was."""

import json
import shutil

import pytest
from conftest import invoke, linked_torch
from records import call, result, write_run

from compilebench.cli.merge import merge
from compilebench.errors import UserError
from compilebench.records import torch_source
from compilebench.runs import folder

EDITED = "_inductor/codegen/cpp.py"


@pytest.mark.slow
def test_resume_refuses_an_edit_and_rerun_failed_names_it(cli, tmp_path):
    file, path = linked_torch(tmp_path / "edited", EDITED), {"PYTHONPATH": str(tmp_path / "edited")}
    (tmp_path / "net.py").write_text("def build(): 1 / 0")
    assert cli("run", "--model=net.py:build", "--backend=eager", "--accuracy", **path).code == 1
    with file.open("a") as source:
        source.write("# an edit\n")
    refused = cli("run", "--resume", **path)
    assert (refused.code, refused.stderr.splitlines()[1:]) == (2, [f"  torch/{EDITED}: changed"])

    first = (tmp_path / "run").rename(tmp_path / "first")
    manifest = json.loads((first / "run.json").read_text())
    manifest["environment"]["torch_source"]["gone.py"] = "0"
    (first / "run.json").write_text(json.dumps(manifest))
    (tmp_path / "net.py").write_text("def build(): 2 / 0")
    again = invoke(tmp_path, "run", "--rerun-failed", "first")
    assert again.code == 1
    for line in ("torch_path: was", "PYTHONPATH: was", "torch/gone.py: removed", "net.py:build: changed"):
        assert line in again.stdout


def test_templates_count_and_an_editors_files_do_not(tmp_path):
    names = "a.py", "_inductor/b.jinja", "_inductor/.b.py.swp", "_inductor/b.py~", "include/c.h"
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "_inductor" / "circle").symlink_to(tmp_path)
    assert set(torch_source.digests(str(tmp_path))) == set(names[:2])


def test_the_list_is_capped_and_an_unrecorded_source_is_no_difference():
    many = {f"{number:02}.py": "0" for number in range(30)}
    assert torch_source.changes({}, many) == []
    lines = torch_source.changes({"00.py": "1"}, many)
    assert [*lines[:2], lines[-1]] == [
        "torch/00.py: changed",
        "torch/01.py: added",
        "and 20 more of torch's files",
    ]


def test_merge_refuses_two_sources_and_stores_one_once(tmp_path):
    sources = {"a": {}, "b": {"x.py": "one"}, "c": {"x.py": "one"}, "d": {"x.py": "two"}}
    runs = [
        write_run(tmp_path / name, [result(name)], {"torch_source": source, "cpu": name})
        for name, source in sources.items()
    ]
    with pytest.raises(UserError, match=r"torch/x\.py: changed"):
        call(merge, *runs, "--out", tmp_path / "all")
    call(merge, *runs[:3], "--out", tmp_path / "all")
    assert (tmp_path / "all" / "run.json").read_text().count("x.py") == 1
    manifest = folder.read(tmp_path / "all").manifest
    assert manifest.origin(result("c", None)).environment.torch_source == sources["c"]


def test_a_run_of_format_1_is_resumed(cli, tmp_path):
    (tmp_path / "net.py").write_text("def build(): 1 / 0")
    out = cli("run", "--model=net.py:build", "--backend=eager", "--accuracy").out
    manifest = json.loads((out / "run.json").read_text())
    del manifest["environment"]["torch_source"]
    (out / "run.json").write_text(json.dumps(manifest | {"format": 1}))
    shutil.rmtree(out / "cases")
    resumed = cli("run", "--resume", "--directory=.")
    assert (resumed.code, resumed.rows[0]["status"]) == (1, "model_fail_to_load")
    assert folder.read(out).manifest.format == folder.FORMAT
