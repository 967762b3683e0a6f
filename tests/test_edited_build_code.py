"""An edit to the code that builds kernels takes effect in a unity build, or the stock build is used."""

import pytest
from conftest import invoke, linked_torch

from compilebench.runs import folder

MODEL = """
import torch

def build():
    return lambda x: (x.tanh() @ x).erf() @ x.T.sin(), (torch.randn(8, 8) / 3,)
"""
# Each is added to the end of codecache.py. They print at run time, so a verdict still passes.
SHOUT = 'std::puts("the edit ran");'
IN_CPP_PYBINDING = f"""
from torch._inductor.async_compile import AsyncCompile
_unedited = AsyncCompile.cpp_pybinding
AsyncCompile.cpp_pybinding = lambda self, argtypes, source: _unedited(
    self, argtypes, source.replace("{{", '{{ {SHOUT}', "erf" in source)
)
"""
IN_THE_BINDING = f"""
CppPythonBindingsCodeCache.call_entry_function = (
    '{SHOUT}' + CppPythonBindingsCodeCache.call_entry_function
)
"""
IN_LOAD_ASYNC = """
_unedited = CppCodeCache.load_async.__func__
def _load_async(cls, main_code, *args, **kwargs):
    {}
    return _unedited(cls, main_code, *args, **kwargs)
CppCodeCache.load_async = classmethod(_load_async)
"""
REWRITES = f"""main_code = main_code.replace("try {{", 'try {{ {SHOUT}', CONDITION)"""
REWRITES_ALL = IN_LOAD_ASYNC.format(REWRITES.replace("CONDITION", "1"))
REWRITES_SOME = IN_LOAD_ASYNC.format(REWRITES.replace("CONDITION", '"erf" in main_code'))
FLAG_FOR_SHORT_SOURCES = IN_LOAD_ASYNC.format(
    'kwargs["extra_flags"] = ("-Wl,-O1",) * (main_code.count("PyMODINIT_FUNC") == 1)'
)
CALLS, KERNELS = 4, 2


@pytest.fixture(scope="module")
def check_with(tmp_path_factory):
    """One tree and one kept cache for all the edits, so that what an earlier edit left would show."""
    root = tmp_path_factory.mktemp("edited")
    file = linked_torch(root / "site", "_inductor/codecache.py")
    unedited = file.read_text()
    (root / "net.py").write_text(MODEL)
    variables = {"PYTHONPATH": str(root / "site"), "XDG_CACHE_HOME": str(root / "cache")}

    def check(edit):
        file.write_text(unedited + edit)
        line = "run", f"--model={root}/net.py:build", "--accuracy", "--cache=keep"
        done = invoke(tmp_path_factory.mktemp("work"), *line, **variables)
        run, (row,) = folder.read(done.out), done.rows
        assert row["status"] == "pass", done.stdout
        shouts = run.log(run.manifest.cases[0]).read_text().count("the edit ran")
        return row["build"], shouts / CALLS, done.stdout.count("stock build")

    return check


@pytest.mark.parametrize(
    ("edit", "build", "edited_kernels", "explanations"),
    [
        pytest.param("# a comment", "batched", 0, 0, id="comment"),
        pytest.param(IN_CPP_PYBINDING, "batched", 1, 0, id="cpp_pybinding"),
        pytest.param(IN_THE_BINDING, "batched", KERNELS, 0, id="binding"),
        pytest.param(REWRITES_ALL, "stock", KERNELS, 1, id="rewrites-all"),
        pytest.param(REWRITES_SOME, "stock", 1, 0, id="rewrites-some"),
        pytest.param(FLAG_FOR_SHORT_SOURCES, "stock", 0, 1, id="flag-for-short-sources"),
    ],
)
@pytest.mark.slow
def test_an_edit_is_tested(check_with, edit, build, edited_kernels, explanations):
    assert check_with(edit) == (build, edited_kernels, explanations)
