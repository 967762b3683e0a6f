"""Users' own suites, and models too big to try."""

import os
import re
import shlex
import subprocess

import pytest
from conftest import TESTS, read_csv
from records import call

from compilebench.catalog.suites import find_suites
from compilebench.cli.list import list_models
from compilebench.cli.run import run as run_command
from compilebench.errors import UserError


def documented(name):
    """The example in the manual that begins with this file's name."""
    text = (TESTS.parent / "docs" / "suites.md").read_text()
    return re.search(rf"```\w+\n(# {re.escape(name)}\n.*?)```", text, re.DOTALL)[1]


def write_example(folder, catalog):
    folder.mkdir()
    (folder / "nets.py").write_text(documented("nets.py"))
    (folder / catalog).write_text(documented("my_models.toml"))


def test_the_documented_suite_runs_and_its_repro_works_from_anywhere(cli, tmp_path):
    write_example(tmp_path / "models", "my_models.toml")
    run = cli("run", "--suite", "models/my_models.toml", "--backend", "eager", "--accuracy")
    assert [(r["case"], r["status"], r["batch_size"], r["params"]) for r in run.rows] == [
        ("my_models/narrow/eager/inference/native/cpu", "pass", "8", "676"),
        ("my_models/wide/eager/inference/native/cpu", "pass", "32", "10756"),
    ]
    again = tmp_path / "again"
    subprocess.run(f"{run.rows[1]['repro']} --out {shlex.quote(str(again))}", shell=True, cwd="/", check=True)
    assert read_csv(again / "results.csv")[0]["error_ratio"] == run.rows[1]["error_ratio"]


def test_an_installed_package_adds_a_suite(cli, tmp_path):
    write_example(tmp_path / "acme_models", "catalog.toml")
    (tmp_path / "acme_models" / "__init__.py").write_text("raise SystemExit('listing must not run this')")
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[compilebench.suites]\nacme = acme_models\n")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    assert "wide" in cli("list", "--suite", "all", "--names", PYTHONPATH=path).stdout.split()
    run = cli("run", "--suite", "acme", "-k", "narrow", "--backend", "eager", "--accuracy", PYTHONPATH=path)
    assert [(row["suite"], row["status"]) for row in run.rows] == [("acme", "pass")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "lists no models"),
        ("[models]", "lists no models"),
        ("[models.a", "not valid TOML"),
        ("[models.a]", "models.a needs build"),
        ('[models.a]\nbiuld = "n.py:f"', "Did you mean build"),
        ('[model.a]\nbuild = "n.py:f"', "Did you mean models"),
        ('[models.a.b]\nbuild = "n.py:f"', "Quote a model's name"),
        ('[models.a]\nbuild = "n.py:f"\nbatch = 0', "greater than 0"),
        ('[models.a]\nlike = "b"', "unknown earlier model"),
        ('[models.a]\nbuild = "n.py:f"\nbatch = true', "batch: write a whole number"),
        ('[models.a]\nbuild = "n.py:f"\ncost_s = inf', "cost_s"),
        ('[models.a]\nbuild = "n.py:f"\nmemory_gb = inf', "memory_gb"),
        ('[models.a]\nbuild = "n.py:f"\ndtypes = []', "would never run"),
        ('[models.a]\nbuild = "n.py:f"\nmodes = "inference"', "modes: write a list"),
        ('[models.a]\nbuild = "n.py:f"\nneeds = "numpy>=1"', "without a version"),
        ('[models.""]\nbuild = "n.py:f"', "empty name"),
        (
            "# \u201cours\u201d\n[models.a]\nbuild = \u201cn.py:f\u201d",
            "Line 3 has a left double",
        ),
        ('[models.a]\nbuild\xa0= "n.py:f"', "Line 2 has a no-break space"),
        ("[models.a]".encode("utf-16-be").decode(), "not UTF-8"),
        pytest.param("a = " + "[" * 5000 + "]" * 5000, "nested too deeply", id="deep"),
        pytest.param("a = " + "9" * 5000, "not valid TOML", id="long number"),
    ],
)
def test_a_bad_catalog_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UserError, match=cause):
        find_suites(["mine.toml"], str(tmp_path))


def test_a_catalog_saved_on_windows_reads_like_a_clean_one(tmp_path):
    (tmp_path / "mine.TOML").write_bytes(b'\xef\xbb\xbf[models.a]\r\nbuild = "n.py:f"\r\n')
    (suite,) = find_suites(["mine.TOML"], str(tmp_path))
    assert suite.entry("a").build == f"{tmp_path}/n.py:f"


@pytest.mark.parametrize(
    "words", [("--suite", "~mine.toml"), ("--model", "~net.py:build"), ("--profile", "~mine.toml:nightly")]
)
def test_a_tilde_that_names_no_home_is_part_of_the_files_name(words):
    with pytest.raises(UserError, match=r"cannot read .*~"):
        run_command.main(words, standalone_mode=False)


def test_upstreams_names_for_suites_are_accepted():
    assert [suite.name for suite in find_suites(["hf", "timm_models", "HuggingFace"])] == [
        "huggingface",
        "timm",
    ]


def test_a_model_too_big_for_memory_is_skipped_before_it_is_built(cli):
    models = "--model", "google/gemma-2-2b", "--model", "LlamaForCausalLM"
    run = cli("run", "--suite", "hf", *models, "--backend", "eager", "--memory-limit", "2G")
    assert [(row["status"], row["reason"].partition(" parameters")[0]) for row in run.rows] == [
        ("skipped", "too big: 2,614,341,888"),
        ("skipped", "too big: 6,738,415,616"),
    ]


def test_list_without_a_suite_has_every_catalog():
    suites = {line.split()[0] for line in call(list_models)[1].splitlines()[1:]}
    assert suites >= {"timm", "huggingface", "torchbench", "ops"}
