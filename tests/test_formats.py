"""Run folders from older and newer releases."""

import csv
import json
import shutil

import pytest
from conftest import read_csv
from records import DATA, call, key, ours, result, timed, too_slow, write_nights, write_run

from compilebench.analysis.timeline import events
from compilebench.cli.check import check
from compilebench.cli.compare import compare
from compilebench.cli.operators import operators
from compilebench.cli.show import show
from compilebench.errors import UserError
from compilebench.records.result import Fingerprint, Skip
from compilebench.runs import folder
from compilebench.runs.history import read_history

OLD_REASONS = {
    "not in --fast: too slow, at 9 s where the limit is 5 s": Skip.NOT_FAST,
    "not applicable: it has no variants": Skip.NOT_APPLICABLE,
    "too big: try --fast": Skip.UNAVAILABLE,
    "not finished: the sweep was stopped, or is still running. --resume completes it": Skip.UNFINISHED,
}


def drop_new_columns(path):
    """Leaves results.csv with the columns that it had in format 1."""
    rows = read_csv(path / "results.csv")
    names = list(rows[0])
    with (path / "results.csv").open("w") as file:
        writer = csv.DictWriter(file, names[: names.index("skip")], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)


@pytest.mark.parametrize(("reason", "skip"), OLD_REASONS.items())
def test_an_old_skip_gets_its_kind_from_its_reason(tmp_path, reason, skip):
    old, new = write_nights(tmp_path, *[[result("m", "skipped", reason=reason), result("n")]] * 2)
    assert folder.read(old).results[0].skip is skip
    drop_new_columns(old)
    shutil.rmtree(old / "cases")
    assert read_history([old, new]).nights[0].rows[key("m")].skip is skip
    (tmp_path / "e.csv").write_text(ours(f"{key('m')},pass,0", f"{key('n')},pass,0"))
    checked = [call(check, source, "--expected", tmp_path / "e.csv") for source in (old / "results.csv", new)]
    assert checked[0] == checked[1]


def test_the_wording_of_a_new_skip_decides_nothing(tmp_path):
    run = write_run(tmp_path / "run", [too_slow("m").model_copy(update={"reason": "reworded"}), result("n")])
    (tmp_path / "e.csv").write_text(ours(f"{key('m')},pass,0", f"{key('n')},pass,0"))
    for source in (run, run / "results.csv"):
        assert "left out (not in --fast): 1" in call(check, source, "--expected", tmp_path / "e.csv")[1]


def test_an_old_table_still_shows_a_slowdown_and_its_records_show_the_rest(tmp_path):
    nights = (
        [timed("m", compiled=scale, fingerprint=Fingerprint(projections=(scale,), noise=0))]
        for scale in (1, 1.2)
    )
    old, new = write_nights(tmp_path, *nights)
    drop_new_columns(old)

    def found():
        return [event.text.split()[0] for event in events(read_history([old, new]))]

    assert found() == ["eager's", "speedup", "compiled"]
    shutil.rmtree(old / "cases")
    assert found() == ["speedup", "compiled"]


def edit(run, pattern, change):
    file = next(run.glob(pattern))
    file.write_text(json.dumps(json.loads(file.read_text()) | change))


@pytest.mark.parametrize(
    ("pattern", "change"),
    [
        ("run.json", {"format": 99, "cases": 1}),
        ("run.json", {"budget": 5}),
        ("run.json", {"cases": [{"suite": "zoo", "name": "m", "not_an_axis_yet": "auto"}]}),
        ("run.json", {"cases": [{"suite": "zoo", "name": "m", "dtype": "float8"}]}),
        ("cases/*.json", {"not_a_figure_yet": 3}),
        ("cases/*.json", {"status": "fail_in_a_new_way"}),
        ("cases/*.json", {"status": "skipped", "skip": "for a new reason"}),
    ],
)
def test_a_run_from_a_newer_release_asks_for_an_upgrade(tmp_path, pattern, change):
    run = write_run(tmp_path / "run", [result("m")])
    edit(run, pattern, change)
    with pytest.raises(UserError, match="Upgrade it") as raised:
        folder.read(run)
    assert "damaged" not in str(raised.value)


def test_resuming_does_not_overwrite_a_newer_result(cli, tmp_path):
    run = write_run(tmp_path / "run", [result("m")])
    edit(run, "cases/*.json", {"status": "fail_in_a_new_way"})
    before = next(run.glob("cases/*.json")).read_text()
    done = cli("run", "--resume")
    assert (done.code, "Upgrade it" in done.stderr) == (2, True)
    assert next(run.glob("cases/*.json")).read_text() == before


@pytest.mark.parametrize("change", [{"status": 5}, {"case": None, "extra": 1}])
def test_a_damaged_result_costs_only_its_case(tmp_path, capsys, change):
    run = write_run(tmp_path / "run", [result("m")])
    edit(run, "cases/*.json", change)
    assert folder.read(run).results[0].skip is Skip.UNFINISHED
    assert "is damaged" in capsys.readouterr().err


def test_what_an_old_run_did_not_record_of_its_torch_is_no_difference(tmp_path):
    lists = {"core_operators": ("aten.mm",), "debugging_backends": ("aot_eager",)}
    old = write_run(tmp_path / "old", [result("m")])
    new = write_run(tmp_path / "new", [result("m")], lists)
    assert "Nothing that both runs recorded differs." in call(compare, old, new)[1]


def test_show_names_the_stage_that_decided(tmp_path):
    run = write_run(tmp_path / "run", [result("m", decided_by="noise")])
    assert "decided by   noise" in call(show, run, "m")[1]


@pytest.mark.parametrize(
    ("name", "tally"),
    [
        ("format-1", "1 of 2 passed, 1 fail_accuracy"),
        ("format-2", "2 of 3 passed, 1 fail_accuracy, 1 skipped"),
        ("format-3", "1 of 1 passed"),
        ("format-4", "2 of 2 passed"),
    ],
)
def test_a_stored_run_of_each_format_opens(name, tally):
    assert f"{tally}\n" in call(show, DATA / name)[1]


def test_the_code_and_the_coverage_of_format_3_open():
    run = folder.read(DATA / "format-3")
    assert "tanh" in folder.read_code(run.path, run.manifest.cases[0])
    assert run.read_coverage().files["torch/_dynamo/polyfills/builtins.py"].functions[34] == 2


def test_the_operators_of_format_4_open():
    assert "2 of the 3 in core ATen" in call(operators, DATA / "format-4")[1]


def test_a_stored_table_of_format_2_reads_like_its_records(tmp_path):
    archived = shutil.copytree(DATA / "format-2", tmp_path / "a", ignore=shutil.ignore_patterns("cases"))
    history = read_history([archived, shutil.copytree(DATA / "format-2", tmp_path / "b")])
    then, now = (night.rows.values() for night in history.nights)
    assert [(row.status, row.skip, row.fingerprint, row.mismatch) for row in then] == [
        (row.status, row.skip, row.fingerprint, row.mismatch) for row in now
    ]
    assert (history.warnings, events(history)) == ([], [])
