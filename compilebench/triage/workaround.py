"""Ways round a failure. One is offered only after the whole model has passed with it."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from compilebench.triage.diagnosis import WORKAROUND, Diagnosis
from compilebench.triage.prober import Trial
from compilebench.triage.search import Search, is_cured

# Inductor's, from the one that usually costs least speed.
OPTIONS = (
    ("fx_graph_cache", False),
    ("pattern_matcher", False),
    ("layout_optimization", False),
    ("cpp.simdlen", 1),
)


def find(search: Search, diagnosis: Diagnosis, step: tuple[str, str] | None, in_inductor: bool) -> None:
    for trial, advice, code in _candidates(search, diagnosis.submodule_expression, step, in_inductor):
        result = search.prober.one(replace(trial, timed=True)).result
        if result:
            speed = f"a speedup of {result.timing.speedup.value:.2f}x" if result.timing else "no timing"
            diagnosis.workaround_code = code
            diagnosis.note(WORKAROUND, f"{advice}. The whole model then passes, with {speed}")
            return
    diagnosis.note(WORKAROUND, "none found")


def _candidates(
    search: Search, submodule: str, step: tuple[str, str] | None, in_inductor: bool
) -> Iterator[tuple[Trial, str, str]]:
    whole, smallest = search.trail[0].trial, search.smallest
    if path := smallest.probe.module:
        code = f"part = {submodule}\npart.forward = torch.compiler.disable(part.forward)"
        yield whole.cut(uncompiled=path), f"leave {path} uncompiled", code
    if in_inductor:
        passes = [("disabled_passes", step[1].upper())] if step and step[0].endswith("passes") else []
        options = {_with(smallest, *option): option for option in (*passes, *OPTIONS)}
        if cured := search.prober.first(options, is_cured):
            key, value = options[cured.trial]
            code = f"model = torch.compile(model, options={{{key!r}: {value!r}}})"
            yield _with(whole, key, value), f"set Inductor's {key} to {value}", code


def _with(trial: Trial, key: str, value: object) -> Trial:
    return trial.configured(config=shlex.join([*trial.case.options, f"inductor.{key}={value}"]))
