import json
import math

import pandas
import pytest
from conftest import read_csv
from records import call, result, timed, write_run

from compilebench.cli.check import check
from compilebench.cli.compare import compare
from compilebench.runs import folder, output_file
from compilebench.views.report import write_report

RESULTS = [
    timed("good"),
    result("untimeable"),
    result("crashed", "crash"),
    result("absent", "model_fail_to_load"),
    result("stopped", None),
]


@pytest.fixture
def run(tmp_path):
    return write_run(tmp_path / "run", RESULTS)


def table(run, kind):
    return next(run.glob(f"*_{kind}.csv"))


def test_a_case_without_figures_has_cells_that_miss_any_target(run, tmp_path):
    output_file.write(tmp_path / "out.csv", folder.read(run))
    assert (tmp_path / "out.csv").read_text() == table(run, "performance").read_text()
    rows = pandas.read_csv(tmp_path / "out.csv")[1:]
    assert (set(rows.speedup), set(rows.abs_latency)) == ({0}, {math.inf})
    counters = pandas.read_csv(table(run, "accuracy")).loc[:, "calls_captured":"cudagraph_skips"]
    assert counters.notna().all(axis=None)


def test_a_filler_is_not_read_as_a_figure(tmp_path):
    run, expected = write_run(tmp_path / "run", RESULTS[:4]), tmp_path / "expected.csv"
    expected.write_text("name,accuracy,graph_breaks\ngood,pass,0\nuntimeable,pass,0\ncrashed,crash,3\n")
    for source in (run, table(run, "accuracy")):
        assert "known failure: 1" in call(check, source, "--expected", expected)[1]
    assert "(+0.0%) over 1" in call(compare, *[table(run, "performance")] * 2)[1]
    write_report([run], tmp_path / "r.json")
    records = map(json.loads, (tmp_path / "r.json").read_text().splitlines())
    assert [item["metric"]["name"] for item in records if item["model"]["name"] == "crashed"] == ["accuracy"]


def test_an_updated_baseline_has_no_empty_count(tmp_path):
    run, expected = write_run(tmp_path / "run", [*RESULTS, result("m", "inconclusive")]), tmp_path / "e.csv"
    expected.write_text("name,accuracy,graph_breaks,calls_captured\n")
    call(check, run, "--expected", expected, "--update")
    assert pandas.read_csv(expected).notna().all(axis=None)


@pytest.mark.parametrize(("first", "second"), [(None, 4), (4, None), (4, 4)])
def test_a_rerun_replaces_its_row_whether_or_not_the_batch_size_was_known(tmp_path, first, second):
    for name, size, selection in (("a", first, {}), ("b", second, {"only": ("m",)})):
        path = write_run(tmp_path / name, [result("m", "crash", batch_size=size)], accuracy=True, **selection)
        output_file.write(tmp_path / "out.csv", folder.read(path))
    assert [row["batch_size"] for row in read_csv(tmp_path / "out.csv")] == [str(second or 0)]


def test_unique_graph_breaks_is_upstreams_count_where_the_run_has_it(tmp_path):
    old = result("old", breaks=3)
    new = result("new").model_copy(update={"capture": old.capture.model_copy(update={"unique_breaks": 2})})
    rows = read_csv(table(write_run(tmp_path / "run", [old, new]), "accuracy"))
    assert [row["unique_graph_breaks"] for row in rows] == ["1", "2"]
