"""Finds out whether a unity build can stand in for this torch's own, by building a kernel both ways."""

import contextlib
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from compilebench.worker import internals
from compilebench.worker.compile import unity_build
from compilebench.worker.compile.toolchain import complaint
from compilebench.worker.internals import cpp

ARGTYPES = ("const float*", "float*", "const int64_t")
MARK = "unity_probe_size"
KERNEL = f"""
{unity_build.PREFIX}
extern "C"  void  {cpp.ENTRY}(const float* in_ptr0, float* out_ptr0, const int64_t {MARK})
{{
    float sum = 0;
    for (int64_t x0 = 0; x0 < {MARK}; x0++)
    {{
        auto tmp0 = in_ptr0[x0];
        out_ptr0[x0] = EXPRESSION;
    }}
}}
"""
# The second changes with contraction, reordering or an approximate function. It is renamed in the unit.
SOURCES = tuple(
    KERNEL.replace("EXPRESSION", expression)
    for expression in ("tmp0", "sum += std::tanh(tmp0) * 0.37f + std::exp(tmp0) / 3.0f")
)


def objection(passed: Path | None) -> str:
    """Why the stock build must be used, or nothing. It spoils the process for any other work.

    `passed` is a folder with a file for each version of the build code that has passed.
    """
    try:
        name = unity_build.build_code()
        if passed and (passed / name).exists():
            return ""
        if why := _compare_builds():
            return why
    except Exception as error:
        return f"the probe kernels could not be built both ways ({complaint(error)})"
    if passed:
        with contextlib.suppress(OSError):
            passed.mkdir(exist_ok=True)
            (passed / name).touch()
    return ""


def _compare_builds() -> str:
    if not unity_build.is_strict(cpp.cpp_command()):
        return "the compiler's flags allow unsafe math or contraction"
    internals.use_cache(cache := Path(tempfile.mkdtemp()))
    commands = _watch_commands()
    uses: list[bool] = []
    failures: list[Exception] = []
    wait_for_stock = cpp.start_cpp_kernels(list(ARGTYPES), SOURCES[1:])
    cpp.route_cpp_kernels(unity_build.Builder(cache / "batched", lambda: uses.append(True), failures.append))
    _, batched = cpp.start_cpp_kernels(list(ARGTYPES), SOURCES)()
    (stock,) = wait_for_stock()
    if failures:
        return f"a unit of probe kernels failed ({complaint(failures[0])})"
    if not uses:
        return "torch gives its kernels a source or flags with which they cannot share a unit"
    builds = _probe_builds(commands)
    if len(builds) != 2:
        return f"the two builds of a probe kernel ran the compiler on {len(builds)} sources"
    alone, together = sorted(builds, key=len)
    if alone.strip() not in together:
        return "a probe kernel's source differs between the two builds"
    if builds[alone] != builds[together]:
        return "the compiler's command differs between the two builds of a probe kernel"
    return "" if _bits(stock) == _bits(batched) else "the two builds of a probe kernel give different bits"


def _watch_commands() -> list[list[str]]:
    """The list gains each command that this process runs from now on."""
    commands = []

    def note(event: str, args: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen":
            commands.append([str(word) for word in args[1]])

    sys.addaudithook(note)
    return commands


def _probe_builds(commands: list[list[str]]) -> dict[str, list[list[str]]]:
    """For the text of each probe's file, the commands that name it or its products, less those names."""
    files = {Path(word) for command in commands for word in command if word.endswith(".cpp")}
    builds = {}
    for file in filter(Path.exists, files):
        if MARK in (text := file.read_text()):
            stem = str(file.with_suffix(""))
            builds[text] = [
                [word.replace(stem, "") for word in command]
                for command in commands
                if any(stem in word for word in command)
            ]
    return builds


def _bits(kernel: cpp.Function) -> list[int]:
    inputs = torch.linspace(-3, 3, 101, dtype=torch.float32)
    outputs = torch.zeros_like(inputs)
    kernel(inputs, outputs, len(inputs))
    return outputs.view(torch.int32).tolist()
