import subprocess
import sys

import pytest
from conftest import read_csv
from records import CONFIGURATION, call, key, ours, result, too_slow, write_run

import compilebench
from compilebench.cli.check import check
from compilebench.errors import UserError
from compilebench.records.options import Options
from compilebench.records.result import Timing
from compilebench.runs import expected
from compilebench.system import files


@pytest.fixture
def file(tmp_path):
    return tmp_path / "expected.csv"


@pytest.fixture
def held(tmp_path, file):
    def held(text, results, *flags, **selection):
        if text is not None:
            file.write_text(text)
        return call(check, write_run(tmp_path / "run", results, **selection), "--expected", file, *flags)

    return held


@pytest.mark.parametrize(
    ("row", "outcome", "code", "kind"),
    [
        ("pass,0", {}, 0, "as expected"),
        ("PASS", {"breaks": 4}, 0, "as expected"),
        ("Fail to run,0", {"status": "fail_to_run"}, 0, "known failure"),
        ("oom,", {"status": "OOM"}, 0, "known failure"),
        ("skipped,", {"status": "skipped", "reason": "too big"}, 0, "as expected"),
        (None, {"status": "skipped", "reason": "too big"}, 0, "skipped, unlisted"),
        ("pass,0", {"status": "skipped", "skip": "not in --fast"}, 0, "left out (not in --fast)"),
        ("pass,0", {"status": "crash"}, 1, "new failure"),
        ("pass,0", {"status": "inconclusive"}, 1, "new failure"),
        (None, {"status": "crash"}, 1, "new failure"),
        (None, {}, 1, "new case"),
        ("crash,", {}, 1, "fixed"),
        ("crash,", {"status": "fail_accuracy"}, 1, "changed status"),
        ("pass,1", {"breaks": 2}, 1, "graph breaks"),
        ("pass,1", {}, 1, "graph breaks"),
        ("pass,0", {"status": "skipped", "reason": "too big: try --fast"}, 1, "now skipped"),
        ("crash,", {"status": "skipped", "reason": "needs x, which is not installed"}, 1, "now skipped"),
        ("pass,0", {"status": None}, 1, "not finished"),
        ("skipped,", {"status": None}, 1, "not finished"),
        (None, {"status": None}, 1, "not finished"),
    ],
)
def test_only_a_change_is_red(held, row, outcome, code, kind):
    rows = [f"{key('steady')},pass,0", *([f"{key('m')},{row}"] if row else [])]
    got, output = held(ours(*rows), [result("steady"), result("m", **outcome)])
    assert got == code
    assert f"{kind}: " in output


SMALL = "layers2-width512"


@pytest.mark.parametrize(
    ("absent", "selection", "vanished"),
    [
        (key("gone"), {}, True),
        (key("gone"), {"fast": True}, True),
        (key("gone").upper(), {}, True),
        (key("gone", "inductor/inference/native/cpu"), {}, True),
        (key("steady/too"), {}, True),
        (key("gone"), {"include": ("steady", "^GONE$")}, True),
        (key(f"gone/{SMALL}"), {"fast": True, "include": ("steady", "gone$"), "exclude": ("layers",)}, True),
        (f"other/gone/{CONFIGURATION}", {"suites": ("zoo", "suites/other.toml")}, True),
        (f"other/gone/{CONFIGURATION}", {"suites": ("all",)}, True),
        (f"huggingface/gone/{CONFIGURATION}", {"suites": ("zoo", "hf")}, True),
        (f"user/m.py:build/{CONFIGURATION}", {"suites": ("all",)}, False),
        (f"other/gone/{CONFIGURATION}", {}, False),
        (key("gone"), {"models": ("steady",)}, False),
        (key("gone"), {"include": ("steady",)}, False),
        (key("hub/gone"), {"exclude": ("gone",)}, False),
        (key(f"gone/{SMALL}"), {}, False),
        (key(f"steady/{SMALL}"), {"fast": True}, False),
        (key("steady", "eager/inference/float32/cpu"), {}, False),
        (key("gone", "inductor/training/float32/cpu"), {}, False),
        (key("gone", f"{CONFIGURATION}/dynamic"), {}, False),
    ],
)
def test_a_row_without_a_result_vanished_unless_it_was_left_out(held, absent, selection, vanished):
    code, output = held(ours(f"{key('steady')},pass,0", f"{absent},pass,0"), [result("steady")], **selection)
    assert code == vanished
    assert ("vanished: 1" if vanished else "left out") in output


def test_an_empty_result_never_passes_and_never_updates(held, file, tmp_path):
    text, results = ours(f"{key('m')},pass,0"), [too_slow("m")]
    assert held(text, results)[0] == 1
    with pytest.raises(UserError, match="no case has a result"):
        held(text, results, "--update", "--prune")
    assert file.read_text() == text
    file.write_text("name,accuracy,graph_breaks\n")
    assert call(check, file, "--expected", file)[0] == 1


def test_letter_case_counts_only_where_it_tells_models_apart(held):
    rows = f"{key('Net')},pass,0", f"{key('net')},crash,", f"{key('VIT')},pass,0"
    assert held(ours(*rows), [result("net", "crash"), result("Net"), result("vit")])[0] == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ours(f"{key('m')},pas,0"), "line 2: unknown status 'pas'. Did you mean pass"),
        (ours("m,pass,0"), "line 2: 'm' is not a case id"),
        (ours(f"{key('m')},pass,0", "=======", f"{key('n')},pass,0"), "line 3"),
        ("name,accuracy,graph_break\nm,pass,0\n", "must be called graph_breaks"),
        (None, "--update creates it"),
    ],
)
def test_a_bad_expected_file_is_refused(held, text, message):
    with pytest.raises(UserError, match=message):
        held(text, [result("m")])


def test_update_creates_a_sorted_file_that_then_matches(held, file):
    results = [result("b", "crash"), result("a", breaks=2), result("a", axes={"suite": "=1+1"})]
    assert held(None, results, "--update")[0] == 0
    assert file.read_text() == ours(
        f"'=1+1/a/{CONFIGURATION},pass,0,", f"{key('a')},pass,2,", f"{key('b')},crash,,"
    )
    assert held(None, results)[0] == 0


def test_update_loses_nothing_that_a_person_typed(held, file):
    other = key("m", "eager/inference/float32/cpu")
    rows = f"""{key("m")};pass;0;'=é, "x";kim\n{other};crash;;"a\nb";\n"""
    text = "Ours\nCase;Status;Graph breaks;Note;Owner\n" + rows
    held(text, [result("m", "timeout")], "--update")
    written, rows = file.read_text(), expected.read(file).rows
    assert written.startswith("Ours\nCase;Status;Graph breaks;Note;Owner\n")
    assert [(name, row.status, row.cells["note"], row.cells["owner"]) for name, row in rows.items()] == [
        (other, "crash", "a\nb", ""),
        (key("m"), "timeout", '=é, "x"', "kim"),
    ]
    held(None, [result("m", "timeout")], "--update")
    assert file.read_text() == written


@pytest.mark.parametrize(("flags", "kept"), [((), "abcd"), (("--prune",), "ad")])
def test_update_keeps_rows_that_were_not_covered_unless_pruning(held, file, flags, kept):
    results = [result("a"), too_slow("c"), result("d", None)]
    held(ours(*(f"{key(name)},pass,0" for name in "abcd")), results, "--update", *flags)
    assert [(row["case"], row["status"]) for row in read_csv(file)] == [(key(name), "pass") for name in kept]


def test_a_failed_write_leaves_the_file_as_it_was(held, file):
    text = ours(f"{key('m')},crash,")
    file.with_name(file.name + files.PARTIAL).mkdir()  # so that the write fails
    with pytest.raises(UserError, match="cannot write"):
        held(text, [result("m")], "--update")
    assert file.read_text() == text


def upstream(*rows):
    return "\n\n\n\n".join(["name,accuracy,graph_breaks,calls_captured", *rows]) + "\n"


def test_an_upstream_file_is_read_and_keeps_its_format(held, file):
    text = upstream("a,pass,0,7", "b,infra_error,0,0", "c,eager_1st_run_fail,0,0")
    results = [result("a"), result("b", breaks=1), result("c", "eager_fail_to_run")]
    assert "fixed: 1; known failure: 1; as expected: 1" in held(text, results)[1]
    held(text, results, "--update")
    assert file.read_text() == text.replace("infra_error,0,0", "pass,1,7")
    assert held(None, results[:1], exclude=("b|c",))[0] == 0
    assert "vanished: 2" in held(None, results[:1])[1]


def test_an_upstream_file_cannot_hold_a_matrix(held, file):
    with pytest.raises(UserError, match="several cases of a"):
        held(upstream("a,pass,0,7"), [result("a"), result("a", "crash", axes={"backend": "eager"})])
    with pytest.raises(UserError, match="one configuration"):
        expected.read_before_sweep(file, Options(axes={"backend": ["inductor", "eager"]}))


@pytest.mark.parametrize(
    ("rows", "code", "found"),
    [
        ("cpu,a,pass,0\ncpu,b,eager_2nd_run_OOM,0", 0, "known failure: 1"),
        ("cpu,a,pass,0", 1, "vanished: 1"),
        ("cpu,a,pass_due_to_skip,0\ncpu,b,eager_2nd_run_OOM,0", 1, "changed status: 1"),
        ("cpu,a,pass,\ncpu,b,eager_2nd_run_OOM,0", 1, "graph breaks: 1"),
        ("cpu,a,worker_fail,0\ncpu,b,eager_2nd_run_OOM,0", 1, "new failure: 1"),
    ],
)
def test_an_accuracy_csv_can_be_checked(file, tmp_path, rows, code, found):
    file.write_text(upstream("a,pass,0,7", "b,eager_2nd_run_OOM,0,0"))
    (tmp_path / "actual.csv").write_text(f"dev,name,accuracy,graph_breaks\n{rows}\n")
    got, output = call(check, tmp_path / "actual.csv", "--expected", file)
    assert (got, found in output) == (code, True)


def test_a_runs_own_csv_files_can_be_checked_unless_cut_off(held, file, tmp_path):
    held(None, [result("a"), result("b", "crash", reason="=1+1 \x1b[31m")], "--update")
    table, (accuracy,) = tmp_path / "run" / "results.csv", (tmp_path / "run").glob("*_accuracy.csv")
    assert call(check, table, "--expected", file)[0] == 0
    with pytest.raises(UserError, match="two files of one kind"):
        call(check, accuracy, "--expected", file)
    table.write_text(table.read_text()[:-20])
    with pytest.raises(UserError, match=r"line 3.*cut off"):
        call(check, table, "--expected", file)


def test_load_gives_the_rows_of_results_csv(tmp_path):
    timing = Timing(eager_s=[2.0] * 6, compiled_s=[1.0] * 6)
    run = write_run(tmp_path / "run", [result("a", timing=timing), result("b", "crash", reason="=1+1")])
    frame = compilebench.load(str(run))
    assert list(frame.columns) == list(read_csv(run / "results.csv")[0])
    assert frame[["status", "reason"]].values.tolist() == [["pass", ""], ["crash", "=1+1"]]
    assert frame.speedup.tolist() == pytest.approx([2, float("nan")], nan_ok=True)
    assert frame.compile_s.dtype == float


def test_check_and_compare_need_neither_torch_nor_pandas(held, file, tmp_path):
    held(None, [result("a")], "--update")
    script = """import sys
from compilebench.cli.main import compilebench
for words in ["check", "run", "--expected", "expected.csv"], ["compare", "run", "run"]:
    assert compilebench.main(words, standalone_mode=False) == 0
assert not {"torch", "pandas"} & set(sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False).returncode == 0
