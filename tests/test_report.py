import json
import shlex
import shutil
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from records import DATA, TEXT, case, ended, passed, write_awkward_run, write_nights, write_run

from compilebench.analysis import trends
from compilebench.analysis.summary import summaries
from compilebench.analysis.timeline import events
from compilebench.errors import UserError
from compilebench.records.result import Status
from compilebench.runs import folder
from compilebench.runs.history import read_history
from compilebench.views.cases import log_tail, payback
from compilebench.views.report import write_report


def report(paths, out):
    write_report(paths, out)
    return out.read_text()


def found(paths):
    return [(item.night, item.case.split("/")[1], *item[2:]) for item in events(read_history(paths))]


@pytest.fixture
def mixed(tmp_path):
    items = [
        passed("fast", 4, batch_size=8),
        passed("fast", 1, variant="layers2"),
        passed("fast", 0.5, backend="eager"),
        ended("wrong", Status.FAIL_ACCURACY),
        ended("absent", Status.MODEL_FAIL_TO_LOAD),
        ended("slow", Status.SKIPPED, "too slow"),
        case("stopped"),
    ]
    return write_run(tmp_path / "mixed", items)


@pytest.mark.parametrize("extension", ["html", "MD", "xml", "json"])
def test_the_command_reports_on_a_format_1_run_without_torch(cli, tmp_path, extension):
    outcome = cli("report", DATA / "format-1", "--out", f"r.{extension}", PYTHONPROFILEIMPORTTIME="1")
    assert outcome.code == 0
    assert "fail_accuracy" in (tmp_path / f"r.{extension}").read_text()
    assert "torch" not in outcome.stderr.split()


def test_a_summary_averages_passes_and_counts_unfinished_cases_against_the_rate(mixed):
    eager, inductor = summaries(read_history([mixed]).nights[0].rows.values()).values()
    assert (inductor.headline, inductor.pass_rate) == ("2 of 5 passed", "40%")
    assert inductor.mean("speedup") == (pytest.approx(2, rel=1e-3), 2)
    assert inductor.mean("memory_ratio") == (pytest.approx(1.5), 2)
    assert inductor.conditions == "cold, sharing the machine"
    assert eager.mean("compile_cpu_s") == (pytest.approx(20), 1)


def test_a_compile_pays_back_only_if_it_is_surely_faster():
    items = [passed("a", 2, 0, 9.995), passed("b", 0.9), passed("c", 1.01, 0.1), ended("d", Status.SKIPPED)]
    assert [payback(item)[1] for item in items] == ["1,000", "never", "unclear", ""]


def test_junit_tells_failures_errors_skips_and_unfinished_cases_apart(mixed, tmp_path):
    root = ElementTree.fromstring(report([mixed], tmp_path / "r.xml"))
    assert {test.get("name"): test[0].tag for test in root[0].iter("testcase")} == {
        "fast": "system-out",
        "fast/layers2": "system-out",
        "wrong": "failure",
        "absent": "error",
        "stopped": "error",
        "slow": "skipped",
    }
    assert root.attrib == {"name": "compilebench", "tests": "7", "failures": "1", "errors": "2"}
    assert sum(int(suite.get("skipped")) for suite in root) == 1
    assert all(set(suite.attrib) == {*root.attrib, "skipped", "timestamp"} for suite in root)


def test_a_report_names_the_first_changed_files_of_torch(tmp_path):
    source = {f"f{index:04}.py": "a" for index in range(2000)}
    nights = [{}, source, source | {"f0007.py": "b"}, dict.fromkeys(source, "c")]
    paths = [
        write_run(tmp_path / str(n), [passed("a")], {"torch_source": s}, night=n)
        for n, s in enumerate(nights)
    ]
    assert "only one of the two runs recorded" in report(paths[:2], tmp_path / "r.md")
    assert "! torch/f0007.py: changed\n```" in report(paths[:3], tmp_path / "r.md")
    text = report(paths, tmp_path / "r.md")
    assert text.count("! torch/") == 10
    assert "1990 more" in text


def test_database_records_hold_only_what_was_measured(mixed, tmp_path):
    report([mixed], tmp_path / "r.json")
    records = [json.loads(line) for line in report([mixed], tmp_path / "r.json").splitlines()]
    inductor = [record for record in records if record["model"]["backend"] == "inductor"]
    by = {(record["model"]["name"], record["metric"]["name"]): record for record in inductor}
    assert len(by) == len(inductor)
    speedup = by["fast", "speedup"]
    assert speedup["metric"]["benchmark_values"] == [pytest.approx(4, rel=1e-3)]
    assert speedup["model"]["origins"] == ["zoo"]
    assert speedup["benchmark"]["extra_info"]["batch_size"] == 8
    assert by["stopped", "accuracy"]["metric"]["extra_info"] == {"benchmark_values": ["not_finished"]}
    assert ("fast_layers2", "speedup") in by
    assert not {("wrong", "speedup"), ("fast", "compilation_latency"), ("slow", "accuracy")} & set(by)


def test_the_database_knows_timm_by_upstreams_name(tmp_path):
    run = write_run(tmp_path / "run", [ended("a", suite="timm")])
    assert json.loads(report([run], tmp_path / "r.json"))["model"]["origins"] == ["timm_models"]


def test_text_stays_text_in_xml(tmp_path):
    root = ElementTree.fromstring(report([write_awkward_run(tmp_path / "run")], tmp_path / "r.xml"))
    failed, good = root.iter("testcase")
    assert failed.get("name") == good.get("name") == failed[0].get("message") == TEXT
    assert failed[1].text.endswith(f"</details>\n{TEXT}")


def test_text_stays_text_in_markdown(tmp_path):
    paths = [*write_nights(tmp_path, [passed("a")]), write_awkward_run(tmp_path / "run", 1)]
    blocks = MarkdownIt().enable("table").parse(report(paths, tmp_path / "r.md"))
    tokens = [token for block in blocks for token in block.children or [block]]
    assert {token.type for token in tokens if "img" in token.content} == {"code_inline", "fence"}
    spans = [token.content for token in tokens if token.type == "code_inline"]
    assert f"new → fail_to_run: {TEXT}" in spans
    assert f"zoo/{TEXT}/{TEXT}/inference/float32/cpu" in spans
    (repro,) = (token.content for token in tokens if token.info == "sh")
    assert shlex.split(repro).count(TEXT) == 2


def test_markdown_fits_a_comment_and_says_what_it_left_out(tmp_path):
    paths = write_nights(tmp_path, [passed("a")], [ended(f"m{i}", reason="x" * 500) for i in range(300)])
    text = report(paths, tmp_path / "r.md")
    assert len(text) < 65_536
    assert text.startswith("## compilebench: 0 of 300 passed, 300 fail_to_run")
    assert f"{300 - text.count('**fail_to_run**')} more did not fit" in text


def test_a_log_tail_is_short_and_holds_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "s3cr3tvalue")
    run = folder.read(write_run(tmp_path / "run", [ended("a")]))
    run.log(case("a")).parent.mkdir()
    run.log(case("a")).write_text("early\n" * 50_000 + "used s3cr3tvalue\n")
    assert log_tail(ended("a"), run, 2) == "...\nearly\nused <$HUB_TOKEN>"


def test_each_change_of_verdict_is_dated(tmp_path):
    paths = write_nights(
        tmp_path,
        [passed("a"), passed("b"), passed("c")],
        [ended("a"), case("b"), passed("c", breaks=2)],
        [ended("a"), passed("b"), ended("d")],
        [passed("a"), passed("b"), ended("d")],
    )
    assert found([*sorted(paths), paths[0]]) == [
        (3, "a", "better", "fail_to_run → pass"),
        (2, "d", "worse", "new → fail_to_run: it broke"),
        (2, "c", "missing", "not in the run; was pass"),
        (2, "b", "other", "ran again; pass, as before"),
        (1, "a", "worse", "pass → fail_to_run: it broke"),
        (1, "b", "missing", "pass → not_finished"),
        (1, "c", "other", "graph breaks 0 → 2"),
    ]


def test_figures_are_compared_only_under_like_conditions(tmp_path):
    before = [passed("batch", batch_size=2), passed("cache"), passed("slower"), passed("wide", spread=0.2)]
    after = [
        passed("batch", 1, batch_size=4),
        passed("cache", compile_s=1, cache="keep"),
        passed("slower", 1.5, compile_s=20),
        passed("wide", 1.5, spread=0.2),
    ]
    paths = write_nights(tmp_path, before, after)
    compile_time = "compile time 20 CPU s → 40 CPU s (+100%), cold, sharing the machine"
    assert [item[1:] for item in found(paths)] == [
        ("slower", "worse", "speedup 2.00x → 1.50x (-25%), not yet confirmed"),
        ("slower", "worse", "compiled latency 10 ms → 13.33 ms (+33%), not yet confirmed"),
        ("slower", "worse", f"{compile_time}, not yet confirmed"),
        ("batch", "other", "batch size 2 → 4"),
    ]
    elsewhere = write_run(tmp_path / "elsewhere", after, {"cpu": "another"}, night=1)
    assert [item[1] for item in found([paths[0], elsewhere])] == ["batch"]


def test_a_trend_moves_with_its_cases_and_not_with_their_number(tmp_path):
    nights = [passed("a", 1)], [passed("a", 1), passed("b", 4)], [passed("a", 1), ended("b")]
    history = read_history(write_nights(tmp_path, *nights, [passed("a", 1), passed("b", 1)]))
    (line,) = trends.means(history, "speedup")
    assert line.values == pytest.approx([2, 2, 2, 1], rel=1e-3)
    assert [value and round(value, 2) for value in line.plain] == [1, None, 1, None]
    assert line.notes[2] == "1 measured; 1 carried over"
    assert trends.pass_rates(history)[0].values == [100, 100, 50, 100]


def test_a_table_reads_like_the_records_that_it_came_from(tmp_path):
    first, last = write_awkward_run(tmp_path / "first"), write_awkward_run(tmp_path / "last", 1)
    shutil.rmtree(first / "cases")
    then, now = (night.rows for night in read_history([first, last]).nights)
    assert [row[:8] for row in then.values()] == [row[:8] for row in now.values()]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[:-3],
        lambda text: "".join(text.splitlines(keepends=True)[:-1]),
        lambda text: text.replace(",", ";"),
        None,
    ],
)
def test_a_damaged_table_is_recovered_from_the_records_or_refused(tmp_path, damage):
    paths = write_nights(tmp_path, *[[passed("a"), passed("b")]] * 2)
    table = paths[0] / "results.csv"
    table.write_text(damage(table.read_text())) if damage else table.unlink()
    history = read_history(paths)
    assert [row.status for row in history.nights[0].rows.values()] == ["pass", "pass"]
    assert str(table) in history.warnings[0]
    shutil.rmtree(paths[0] / "cases")
    with pytest.raises(UserError, match=r"cannot read .*results\.csv"):
        read_history(paths)


def test_a_table_that_lags_behind_its_records_loses_nothing(tmp_path):
    paths = write_nights(tmp_path, [case("a")], [passed("a")])
    folder.read(paths[0]).add(passed("a"))
    assert found(paths) == []


def test_the_newest_run_is_refused_without_its_records(mixed):
    shutil.rmtree(mixed / "cases")
    with pytest.raises(UserError, match="needs its whole folder"):
        read_history([mixed])


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (lambda text: text.replace('"format": 1', '"format": 99'), "Upgrade"),
        (lambda text: text[:99], "damaged"),
    ],
)
def test_an_earlier_run_that_cannot_be_read_is_refused(tmp_path, manifest, message):
    paths = write_nights(tmp_path, [passed("a")], [passed("a")])
    (paths[0] / "run.json").write_text(manifest((paths[0] / "run.json").read_text()))
    with pytest.raises(UserError, match=message):
        read_history(paths)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("r.pdf", "End it in one of .html"),
        ("no/such/r.md", "is not a folder"),
        ("mixed/run.json/r.md", "is not a folder"),
        ("taken.md", "Is a directory"),
        ("mixed/run.json", "part of a run"),
    ],
)
def test_a_bad_destination_is_refused_and_nothing_is_left(mixed, tmp_path, out, message):
    (tmp_path / "taken.md").mkdir()
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(UserError, match=message):
        write_report([mixed], tmp_path / out)
    assert sorted(tmp_path.rglob("*")) == before
