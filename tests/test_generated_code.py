import random

import pytest
from records import call, result, run_in_memory, timed, write_run

from compilebench.analysis import comparison
from compilebench.analysis.changes import Thresholds
from compilebench.analysis.code_diff import distinct_hunks
from compilebench.cli.compare import compare
from compilebench.cli.merge import merge
from compilebench.records import generated_code
from compilebench.records.generated_code import Graph
from compilebench.runs import folder
from compilebench.runs.run_table import table_of

WRAPPER = """# AOT ID: ['{count}_inference']
_frozen_param0 = None  # device(type='cpu') torch.float32 (8,) (1,) {address}
# kernel path: {cache}/ab/c{address}.py
triton_poi_0 = async_compile.triton('triton_poi_0', '''x = a/b/c // d /e''')
cpp_fused_1 = async_compile.cpp_pybinding(['float*'], r'''
#include <torch/csrc/inductor/cpp_prefix.h>
#include "{cache}/header.h"
tmp1 = f(x)/tmp0/tmp2;''')
async_compile.wait(globals())
hook = <function f at 0x{address}>
"""


def kernel(number, line):
    return f"cpp_fused_{number} = async_compile.cpp_pybinding('''\n{{\n    {line}\n}}''')\n"


def test_code_is_the_same_wherever_it_was_generated():
    here, there = (
        generated_code.joined([Graph(WRAPPER.format(count=count, address=address, cache=cache), True)])
        for count, address, cache in [(0, "7f12ab", "/tmp/a-1/cache"), (3, "55ee00", "/home/b/.cache")]
    )
    assert (here, here.kernels) == (there, 2)
    for kept in ("a/b/c // d /e", "f(x)/tmp0/tmp2", "<torch/csrc/inductor/cpp_prefix.h>", "(8,) (1,)"):
        assert kept in here.text


def test_the_code_of_a_process_that_died_is_kept(tmp_path):
    generated_code.append(tmp_path, Graph(kernel(0, "a"), True))
    with (tmp_path / generated_code.FILE).open("a") as file:
        file.write('["cut sh')
    assert generated_code.take(tmp_path).kernels == 1
    assert generated_code.take(tmp_path) is None


def test_hunks_that_differ_only_in_generated_names_are_one():
    def code(template, *numbers):
        return "".join(kernel(n, template.format(f"tmp{n}", f"tmp{n + 1}")) for n in numbers)

    old, new, swapped = "f({0}, {1}, 16);", "g({0}, {1}, 16);", "g({1}, {0}, 16);"
    cases = [
        ("a", code(old, 1, 5), code(new, 1, 5)),
        ("b", code(old, 9), code(new, 9)),
        ("c", code(old, 1), code(swapped, 1)),
        ("d", code(old, 1), code(new.replace("16", "8"), 1)),
    ]
    assert [dict(hunk.cases) for hunk in distinct_hunks(cases)] == [{"a": 2, "b": 1}, {"c": 1}, {"d": 1}]


def test_any_changed_line_is_in_some_hunk():
    rng = random.Random(0)
    for _ in range(50):
        lines = [f"tmp{rng.randrange(4)} = tmp{rng.randrange(4)};" for _ in range(rng.randrange(1, 9))]
        edited = [*lines]
        edited[(at := rng.randrange(len(lines))) : at + rng.randrange(2)] = ["-- edited;"]
        old, new = ("".join(map(kernel, range(9), side)) for side in (lines, edited))
        assert any("+    -- edited;" in hunk.lines for hunk in distinct_hunks([("m", old, new)]))


def with_code(path, **code):
    run = folder.read(
        write_run(path, [result(name, code_digest=text, kernels=1) for name, text in code.items()])
    )
    for case in run.manifest.cases:
        run.write_code(case, kernel(0, code[case.name]))
    return run


def test_compare_names_changed_code_and_survives_a_lost_file(tmp_path):
    old = with_code(tmp_path / "old", same="a;", edited="b;", lost="c;")
    new = with_code(tmp_path / "new", same="a;", edited="B;", lost="C;")
    new.code(new.manifest.cases[2]).write_bytes(b"\x1f\x8b")
    code, text = call(compare, old.path, new.path, "--code")
    assert code == 0
    for expected in (
        "-    b;\n+    B;",
        "changed in 2 of 3 cases:\n  edited\n  lost\n",
        "missing or damaged",
    ):
        assert expected in text


def test_a_slowdown_of_the_same_code_says_so_and_still_fails(tmp_path):
    runs = [
        write_run(tmp_path / f"{s}", [timed("m", compiled=s, code_digest="a", kernels=1)]) for s in (1, 1.3)
    ]
    code, text = call(compare, *runs)
    assert (code, "its generated code is the same" in text) == (1, True)


def test_a_merge_keeps_the_code(tmp_path):
    parts = [with_code(tmp_path / name, **{name: "a;"}) for name in "xy"]
    call(merge, *(part.path for part in parts), "--out", tmp_path / "all")
    assert [folder.read_code(tmp_path / "all", part.manifest.cases[0]) for part in parts] == [
        kernel(0, "a;")
    ] * 2


@pytest.mark.parametrize(
    ("digest", "slowdown", "same_libraries", "fails"),
    [("a", 1.15, True, False), ("b", 1.15, True, True), ("a", 1.15, False, True), ("a", 1.4, True, True)],
)
def test_only_a_small_change_of_the_same_code_on_the_same_libraries_is_noise(
    digest, slowdown, same_libraries, fails
):
    old, new = (
        table_of(run_in_memory([timed(name, compiled=scale, code_digest=code, kernels=1) for name in "mn"]))
        for scale, code in ((1, "a"), (slowdown, digest))
    )
    assert comparison.compare(old, new, Thresholds(same_libraries=same_libraries)).fails is fails
