"""Which parts of a file an edit changes, and which cases that affects."""

import random
import types
from pathlib import Path

import pytest

from compilebench.records.coverage import START_UP, Coverage, File
from compilebench.sweep.coverage.edit import MODULE_LEVEL, Edit
from compilebench.sweep.coverage.outline import Outline
from compilebench.sweep.coverage.sources import UNKNOWN, Sources

SOURCE = """
LIMIT = 3

class Ops:
    width = 8

    @staticmethod
    def sigmoid(x, exact=False):
        return x + 1

    def unused(self):
        return 2

def outer():
    def inner():
        return 4
    return inner, lambda: 5

@register
def _(): return 6

@register
def _(): return 7
"""
A, B, C = (START_UP << place for place in (1, 2, 3))
EXECUTED = {"Ops.sigmoid": A, "outer": START_UP, "outer.inner": B, "_#2": C}
LOADED = A | B | C


@pytest.fixture
def edit_to(tmp_path, own_caches):
    file = tmp_path / "lowering.py"
    file.write_text(SOURCE)
    sources, functions = Sources("/torch"), Outline.of(SOURCE.encode()).functions
    sources.keep([str(file)])
    lines = {functions[name].line: cases for name, cases in EXECUTED.items()}
    earlier = Coverage(
        files={str(file): File(version=sources.version(str(file)), loaded=LOADED, functions=lines)}
    )

    def edit_to(text, conditions=()):
        file.unlink() if text is None else file.write_text(text)
        return Edit.since(earlier, dict(conditions), Sources("/torch"))

    return edit_to


@pytest.mark.parametrize(
    ("old", "new", "parts", "affected"),
    [
        ("LIMIT = 3", "# why\n\n\nLIMIT = (\n    3  # three\n)", [], 0),
        ("x + 1", "x + 1.0", ["Ops.sigmoid"], A),
        ("return 2", "return -2", ["Ops.unused"], 0),
        ("return 4", "return 0", ["outer.inner"], B),
        ("lambda: 5", "lambda: 0", ["outer"], START_UP),
        ("def inner()", "def inner(y=0)", ["outer.inner", "outer"], START_UP | B),
        ("return 6", "return 0", ["_"], 0),
        ("return 7", "return 0", ["_#2"], C),
        ("LIMIT = 3", "LIMIT = 4", [MODULE_LEVEL], LOADED),
        ("width = 8", "width = 16", [MODULE_LEVEL], LOADED),
        ("exact=False", "exact=True", ["Ops.sigmoid"], LOADED),
        ("    def unused", "    @cache\n    def unused", ["Ops.unused"], LOADED),
        ("def outer", "@register\ndef fresh(): pass\ndef outer", ["fresh"], LOADED),
        ("return 2", "return 2 +", [""], LOADED),
        ("return 2", "nonlocal nothing", [""], LOADED),
    ],
)
def test_an_edit_affects_the_cases_that_execute_it(edit_to, old, new, parts, affected):
    edit = edit_to(SOURCE.replace(old, new))
    assert ([change.part for change in edit.changes], edit.affected) == (parts, affected)


def test_coverage_follows_lines_that_move(edit_to):
    moved = "\n" * 7 + SOURCE
    [file] = edit_to(moved).files.values()
    functions = Outline.of(moved.encode()).functions
    assert file.functions == {functions[name].line: cases for name, cases in EXECUTED.items()}


def test_without_the_earlier_source_or_the_file_all_its_users_are_affected(edit_to, own_caches):
    assert edit_to(None).affected == LOADED
    for copy in (own_caches / "sources").iterdir():
        copy.write_bytes(b"damaged")
    edit = edit_to(SOURCE + "# a comment")
    assert (edit.affected, edit.may_change_builds) == (LOADED, True)


def test_another_condition_affects_every_case(edit_to):
    edit = edit_to(SOURCE, {"the C++ compiler": "other"})
    assert (edit.affected & LOADED, edit.may_change_builds) == (LOADED, True)


def test_a_file_that_changes_during_the_sweep_has_no_known_version(tmp_path):
    (file := tmp_path / "net.py").write_text("a = 1")
    sources = Sources("/torch")
    assert sources.version(str(file)) != UNKNOWN
    while file.stat().st_ctime_ns < sources._began_ns:
        file.write_text("a = 2")
    assert sources.version(str(file)) == UNKNOWN


def first_lines(code):
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            if each.co_flags & 1 and each.co_name.isidentifier() and each.co_name != "__annotate__":
                yield each.co_firstlineno
            yield from first_lines(each)


def test_every_function_is_found_at_the_line_that_python_gives_it():
    files = sorted(Path(pytest.__file__).parents[1].glob("_pytest/*.py"))
    for file in random.Random(0).sample(files, 8):
        source = file.read_bytes()
        found = {function.line for function in Outline.of(source).functions.values()}
        assert set(first_lines(compile(source, "", "exec"))) <= found, file
