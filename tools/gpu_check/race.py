"""Verdicts must come sooner than upstream's."""

import re
from functools import partial
from pathlib import Path

from gpu_check.driver import Driver, Report, Task

# Upstream compiles one model at a time, so the race's usual eight would outlast a part.
MODELS = ("deit_tiny_patch16_224.fb_in1k", "mobilenetv2_100", "repvgg_a2", "visformer_small")


def tasks(upstream: Path | None, report: Report) -> list[Task]:
    if upstream is None:
        report.left_out("the race", "--upstream was not given")
        return []
    return [Task("race", 1, partial(_race, upstream))]


def _race(upstream: Path, driver: Driver) -> None:
    words = ["tools/race", str(upstream), f"--device={driver.device}", "--sweep=cold"]
    words += [f"--out={driver.run_folder}", *(f"--model={name}" for name in MODELS)]
    with driver.python("race", words) as race:
        if complaint := race.unless_it_exits_with(0):
            driver.report.check("the race", complaint)
            return
    said = "\n".join(f"      {line}" for line in race.lines())
    driver.report.say(said)
    ratio = float(re.findall(r"ratio ([\d.]+)x", said)[-1])
    driver.report.check(
        f"the race: {ratio:.2f}x on {len(MODELS)} models", "" if ratio > 1 else "upstream won"
    )
