import random

import pytest
from records import ended, result, run_in_memory, timed, too_slow, write_run

from compilebench.runs import folder
from compilebench.runs.rows import outline_of_result, row_of_result
from compilebench.text import one_line
from compilebench.views import terminal


@pytest.fixture
def summary(tmp_path, capsys):
    def summary(results):
        terminal.print_summary(terminal.console(), folder.read(write_run(tmp_path / "run", results)))
        return capsys.readouterr().out

    return summary


def under(backend, name="m", **fields):
    return timed(name, axes={"backend": backend}, rng=random.Random(name + backend), **fields)


@pytest.mark.parametrize(
    ("rival", "noise", "verdict"),
    [
        ({"compiled": 1.3}, 0.01, "a"),
        ({"compiled": 1.3}, 1.0, "cannot be told apart: a; b"),
        ({"compiled": 200}, 0.5, "a"),
        ({"compiled": 1.01}, 0.001, "cannot be told apart: a; b"),
        ({"compiled": 1.3, "eager": 1.3}, 0.01, "cannot be told apart: a; b"),
        ({"timing": None}, 0.01, "cannot be told apart: a; b"),
        ({"compiled": 0.1, "status": "fail_accuracy"}, 0.01, "a"),
    ],
)
def test_the_fastest_is_named_only_where_the_samples_support_it(summary, rival, noise, verdict):
    results = [
        under(backend, name, noise=noise, **fields)
        for name in "mn"
        for backend, fields in (("a", {}), ("b", rival), ("c", {"compiled": 1e4}))
    ]
    text = summary(results)
    assert [line.split("  ")[-1] for line in map(str.strip, text.splitlines()) if " ms (" in line] == [
        verdict
    ] * 2
    assert f"{verdict if ';' in verdict else 'Fastest that passed on every model: a'}\n" in text
    assert ("Fastest that passed on every model" in text) == (verdict == "a")


@pytest.mark.parametrize(
    ("status", "reasons", "joined"),
    [
        ("fail_to_run", ("call 1: ValueError: bad [2, 3]", "call 2: ValueError: bad [4]"), True),
        ("fail_accuracy", ("call 1, output: 2.0e-4 off", "call 1, output: 3.0e-1 off"), False),
        ("crash", ["the process died of signal 11 (Segmentation fault) while compiling"] * 2, False),
        ("timeout", ["it ran past the timeout of 60 s while compiling"] * 2, False),
        ("fail_to_run", ["call 1: AssertionError"] * 2, False),
        ("fail_to_run", ["CppCompileError: " + "flag " * 50 + end for end in ("one", "two")], False),
        ("fail_to_run", ["CppCompileError: " + "flag " * 200 + end for end in ("one", "two")], False),
    ],
)
def test_only_one_exception_is_the_same_reason(summary, status, reasons, joined):
    results = [result(name, status, reason=one_line(why)) for name, why in zip("ab", reasons, strict=True)]
    assert ("for the same reason" in summary(results)) == joined


def test_an_outline_agrees_with_the_whole_row():
    timings = [timed("a"), timed("b", is_overhead=True), timed("c", status="fail_accuracy")]
    run = run_in_memory([*timings, result("d"), result("e", None), ended("f"), too_slow("g")])
    for each in run.results:
        outline, row = outline_of_result(each), row_of_result(each, run.manifest)
        for field in ("key", "shown_status", "speedup", "is_overhead"):
            assert getattr(outline, field) == getattr(row, field)
