"""What a report says first: the newest run's figures, and its failures."""

from xml.etree import ElementTree

import pytest
from records import TEXT, call, case, ended, key, ours, passed, timed, too_slow, write_nights, write_run

from compilebench.analysis import trends
from compilebench.analysis.failures import failures
from compilebench.cli.report import report
from compilebench.errors import UserError
from compilebench.runs import folder
from compilebench.runs.folder import BUG_REPORT
from compilebench.runs.history import read_history
from compilebench.triage import issue
from compilebench.triage.diagnosis import Diagnosis
from compilebench.views.markup import code, plain
from compilebench.views.triage_findings import triaged


def written(out, *arguments):
    call(report, *arguments, "--out", out)
    return out.read_text()


def test_a_headline_does_not_improve_when_a_model_breaks(tmp_path):
    before = [passed("slow", 1), passed("a", 2), passed("resized", 4, batch_size=2)]
    after = [ended("slow"), passed("a", 1.6), passed("resized", 5, batch_size=4)]
    paths = write_nights(tmp_path, before, after)
    history = read_history(paths)
    (headline,) = trends.headlines(history, "speedup").values()
    assert headline.value == pytest.approx(trends.means(history, "speedup")[0].values[-1])
    assert headline.change == (pytest.approx(0.8, rel=1e-3), 1)
    assert "| 2.00x (2 + 1 carried over), -20.0% |" in written(tmp_path / "r.md", *paths)


def test_a_compile_on_kept_caches_is_not_mixed_with_cold_ones(tmp_path):
    kept = [passed("a", compile_s=1, cache="keep"), ended("b")]
    history = read_history(write_nights(tmp_path, [passed("a"), passed("b")], kept, kept))
    (headline,) = trends.headlines(history, "compile_s").values()
    assert headline == (pytest.approx(1), 1, 0, "caches kept, sharing the machine", None)


def test_a_wall_time_is_compared_only_with_one_that_had_the_same_company(tmp_path):
    history = read_history(write_nights(tmp_path, [timed("a", compile_s=10)], [passed("a")]))
    (wall,), (cpu,) = (trends.headlines(history, field).values() for field in trends.COMPILE_TIMES)
    assert (wall.change, cpu.change) == (None, (pytest.approx(2), 1))


def test_a_failure_dates_from_the_first_failing_night_after_the_last_pass(tmp_path):
    nights = zip(
        [ended("again"), passed("again"), case("again"), ended("again")],
        [passed("gap"), ended("gap"), too_slow("gap"), ended("gap", "crash")],
        [ended("always")] * 4,
        strict=True,
    )
    found = failures(read_history(write_nights(tmp_path, *nights)), [])
    assert [(each.row.case.name, each.first_failed, each.last_passed) for each in found] == [
        ("again", 3, 1),
        ("gap", 1, 0),
        ("always", 0, None),
    ]


@pytest.mark.parametrize(
    "expected",
    [
        ours(f"{key('known')},fail_to_run,,", f"{key('other')},crash,,", f"{key('fixed')},crash,,"),
        "name,accuracy,graph_breaks\nknown,fail_to_run,0\nother,crash,0\nfixed,crash,0\n",
    ],
)
def test_an_expected_file_sets_new_failures_apart(tmp_path, expected):
    run = write_run(tmp_path / "run", [ended("known"), ended("other"), ended("unlisted"), passed("fixed")])
    (tmp_path / "e.csv").write_text(expected)
    text = written(tmp_path / "r.md", run, "--expected", tmp_path / "e.csv")
    assert "2 new failures, 1 known; fixed: 1." in text
    assert [line for line in text.splitlines() if "**fail_to_run**" in line] == [
        f"{standing}: **fail_to_run** `{key(name)}`"
        for standing, name in [("New", "other"), ("New", "unlisted"), ("Known", "known")]
    ]
    with pytest.raises(UserError, match=r"absent\.csv"):
        written(tmp_path / "r.md", run, "--expected", tmp_path / "absent.csv")


def test_a_report_has_its_title_and_calls_a_backend_by_its_name(tmp_path):
    run = write_run(tmp_path / "run", [passed("a", backend="my.py:fuser")])
    page, text, xml = (
        written(tmp_path / name, run, "--title", "CPU\nnightly") for name in ("r.html", "r.md", "r.xml")
    )
    assert "<title>CPU nightly: 1 of 1 passed" in page
    assert "<b>zoo</b> my.py:fuser<" in page
    assert text.startswith("## CPU nightly: 1 of 1 passed")
    assert ElementTree.fromstring(xml).get("name") == "CPU nightly"


@pytest.mark.parametrize(
    "text", [TEXT, "@you", "#1", "_a_", "www.a.org", "http://a", ":tada:", "GH-1", "a\n# b"]
)
def test_prose_that_could_be_markup_becomes_code(text):
    assert plain(text) == code(text)


def test_markdown_lists_the_code_that_changed_in_the_newest_run(tmp_path):
    def night(*digests):
        fields = ({"code_digest": digest, "kernels": len(digest)} for digest in digests)
        return [passed(name).model_copy(update=each) for name, each in zip("ab", fields, strict=True)]

    text = written(
        tmp_path / "r.md", *write_nights(tmp_path, night("x", "x"), night("x", "y"), night("yy", "y"))
    )
    assert [line for line in text.splitlines() if line.startswith("| code")] == [
        f"| code | `{key('a')}` | generated code changed, kernels 1 → 2 |"
    ]


def test_triages_findings_are_read_back_from_its_bug_report(tmp_path):
    first, alike, untriaged = ended("a"), ended("b"), ended("c")
    run = folder.read(write_run(tmp_path / "run", [first, alike, untriaged]))
    conclusions = {"stage": "Inductor", "operator": TEXT, "workaround": "leave `block` uncompiled"}
    found = Diagnosis(first, run.triage(first.case), print, [alike], conclusions, workaround_code="a\nb")
    found.log_tail = "```\n## Where\n- Stage: `only a line of the log`"
    found.folder.mkdir(parents=True)
    (found.folder / BUG_REPORT).write_text(issue.markdown(found, run.manifest.environment, "command"))
    read = (found.folder / BUG_REPORT, key("a"), conclusions, "a\nb")
    assert triaged(run) == {key("a"): read, key("b"): read}
    page = written(tmp_path / "r.html", run.path)
    assert page.count("<dt>stage</dt><dd>Inductor</dd>") == 2
    assert "<img" not in page
    assert f"- operator: {code(TEXT)}" in written(tmp_path / "r.md", run.path)
