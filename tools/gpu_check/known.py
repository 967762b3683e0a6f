"""Reported miscompilations. Each may be absent from this torch, so a direct comparison sets the verdict."""

import contextlib
import json
from functools import partial
from pathlib import Path

from compilebench.records.result import Result, Status
from gpu_check.driver import ROOT, Driver, Process, Task, passes, unless

DIRECT = "tests/faults/direct.py"
FLOAT32_ULP = 2.0**-23
# In multiples of eager's error. Between the two, one comparison cannot tell rounding from a fault.
SOUND_UP_TO, WRONG_FROM = 10, 100


def disagreement(result: Result, eager_error: float, compiled_error: float) -> str:
    ratio = compiled_error / max(eager_error, FLOAT32_ULP)
    if ratio <= SOUND_UP_TO:
        return passes(result)
    if ratio < WRONG_FROM:
        return unless(result, Status.PASS, Status.FAIL_ACCURACY)
    return unless(result, Status.FAIL_ACCURACY)


def tasks() -> list[Task]:
    files = sorted((ROOT / "tests" / "faults" / "cuda").glob("*.py"))
    trained = [file for file in files if "# mode: training" in file.read_text()]
    others = [file for file in files if file not in trained]
    return [
        Task("known-inference", len(others), partial(_confirm, others, "inference")),
        Task("known-training", len(trained), partial(_confirm, trained, "training")),
    ]


def _confirm(files: list[Path], mode: str, driver: Driver) -> None:
    with contextlib.ExitStack() as stack:
        comparisons: dict[str, Process] = {}
        for file in files:
            words = [DIRECT, str(file), driver.device, mode]
            model = f"{file.relative_to(ROOT)}:build"
            comparisons[model] = stack.enter_context(driver.python(file.stem, words))
        flags = ["--accuracy", f"--{mode}", *(f"--model={model}" for model in comparisons)]
        driver.sweep(flags, lambda result: _against(comparisons[result.case.name], result, driver))


def _against(comparison: Process, result: Result, driver: Driver) -> str:
    if complaint := comparison.unless_it_exits_with(0):
        return f"the direct comparison failed: {complaint}"
    errors = json.loads(next(line for line in comparison.lines() if line.startswith('{"tensor"')))
    driver.report.say(
        f"      {result.case.name}, compared directly with float64: {errors['tensor']} is off by "
        f"{errors['eager']:.1e} in eager and {errors['compiled']:.1e} compiled"
    )
    return disagreement(result, errors["eager"], errors["compiled"])
