"""From options to the list of cases."""

import itertools
import math
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from compilebench.catalog.suites import EVERY_SUITE, find_suites, installed, suite_names
from compilebench.errors import UserError
from compilebench.records.case import (
    AMP,
    AOT_INDUCTOR,
    EVERY_DTYPE,
    EXPORT_BACKENDS,
    NONE,
    USER_SUITE,
    Case,
    tensor_dtypes,
)
from compilebench.records.case import axes as declared_axes
from compilebench.records.options import Options, Selection
from compilebench.records.protocol import EnvironmentReport
from compilebench.records.result import Skip
from compilebench.records.suite import Entry, Suite
from compilebench.records.target import Target
from compilebench.sweep import tuning

MOST_CASES = 100_000
CUDA_GRAPHS = "triton.cudagraphs"
SCRIPTS_ARGUMENTS = ("dynamic", "compile_mode", "fullgraph")  # the axes that stand for those of torch.compile
# Guesses, which only decide the order and how many cases start at once.
TRAINING_FACTOR = 3
BYTES_PER_PARAMETER = 18  # the model, the copy that is run, the float64 copy, and some activations
SECONDS_PER_PARAMETER = 2e-7


@dataclass(frozen=True)
class PlannedSkip:
    kind: Skip
    why: str

    def __str__(self) -> str:
        return self.kind.reason(self.why)


@dataclass(frozen=True)
class Choice:
    """A selected model. `suite` is None for a user's file, and for a name that no catalog lists."""

    name: str
    suite: Suite | None
    skip: PlannedSkip | None = None
    is_script: bool = False


@dataclass(frozen=True, eq=False)
class Planned:
    case: Case
    entry: Entry
    cost_s: float
    memory_bytes: int
    skip: PlannedSkip | None = None


def suites_for(selection: Selection, directory: str = ".") -> tuple[Suite, ...]:
    """The suites asked for or, if none was, those in which to look up --model."""
    if not selection.suites and not selection.models:
        return ()
    suites = find_suites(selection.suites or [EVERY_SUITE], directory, selection.source_dir)
    # Given a source directory, the user means its model and not another suite's of the same name.
    return tuple(sorted(suites, key=lambda suite: not suite.source_dir))


def zoos_among(suites: tuple[Suite, ...], selection: Selection) -> tuple[Suite, ...]:
    """The suites whose models only their libraries can list."""
    with_zoo = [suite for suite in suites if suite.catalog.zoo and not suite.source_dir]
    if selection.zoo and not with_zoo:
        takers = (name for name in suite_names() if installed(name).catalog.zoo)
        raise UserError(f"--zoo needs one of these suites: {', '.join(takers)}.")
    is_listed = selection.zoo and not selection.models
    return tuple(suite for suite in with_zoo if is_listed or not suite.catalog.models)


def choose(selection: Selection, suites: tuple[Suite, ...]) -> list[Choice]:
    if selection.models:
        choices = [
            Choice(name, next((suite for suite in suites if name in suite.catalog.models), None))
            for name in dict.fromkeys(selection.models)
        ]
    else:
        choices = [
            Choice(name, suite, (why_not_fast(suite, name) if selection.fast else None) or missing(entry))
            for suite in suites
            for name, entry in suite.catalog.models.items()
        ]
    choices += [Choice(text, None, is_script=True) for text in dict.fromkeys(selection.scripts)]
    return [choice for choice in choices if selection.keeps(choice.name)]


def why_not_fast(suite: Suite, name: str) -> PlannedSkip | None:
    entry, limit = suite.catalog.models[name], suite.catalog.fast_limit_s
    if not entry.fast:
        return PlannedSkip(Skip.NOT_FAST, "its catalog leaves it out, to keep the set short and varied")
    if entry.cost_s > limit:
        return PlannedSkip(Skip.NOT_FAST, f"too slow, at {entry.cost_s:g} s where the limit is {limit:g} s")
    return None


def require_something_to_run(skips: list[tuple[str, PlannedSkip | None]]) -> None:
    """`skips` has each selected model's name, and why it is skipped if it is."""
    if not skips:
        raise UserError("no model matches. `compilebench list` shows the names.")
    name, first = skips[0]
    if first and all(skip for _, skip in skips):
        advice = f" Name one to run it: --model {name}" if first.kind is Skip.NOT_FAST else ""
        raise UserError(f"every model that matches is skipped. {name}: {first}.{advice}")


def verify_sources(texts: Iterable[str], directory: str) -> dict[str, str]:
    """The digest of each user's file among `texts`."""
    targets = ((text, Target.parse(text, directory)) for text in dict.fromkeys(texts))
    return {text: target.verify() for text, target in targets if target}


def require_sane_size(choices: list[Choice], options: Options) -> None:
    if (count := len(choices) * math.prod(map(len, options.axes.values()))) > MOST_CASES:
        raise UserError(f"the options multiply to {count:,} cases, and the limit is {MOST_CASES:,}.")


def plan(
    options: Options, choices: list[Choice], suites: tuple[Suite, ...], report: EnvironmentReport
) -> list[Planned]:
    by_name, selection = {suite.name: suite for suite in suites}, options.selection
    axes: dict[str, list[Any]] = {
        "threads": [report.environment.cores],
        "device": [report.environment.device],
        "mode": ["training" if "ddp" in options.axes else "inference"],
        **options.axes,
    }
    multiplied = tuple(name for name, axis in declared_axes() if axis.bounds and len(axes.get(name, ())) > 1)
    configurations = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    # By id, because two values may give the same case, as native and float32 do.
    planned: dict[str, Planned] = {}
    for choice in choices:
        suite = choice.suite or by_name.get(report.suite_of.get(choice.name, ""))
        entry = suite.entry(choice.name) if suite else Entry(build=choice.name)
        model = {
            "suite": suite.name if suite else USER_SUITE,
            "source_dir": suite.source_dir if suite else "",
        }
        is_users = bool(entry.build or model["source_dir"])
        for asked in (each for general in configurations for each in _in_each_dtype(general, entry)):
            for given in tuning.variations(asked, choice.is_script) if selection.tune else [asked]:
                values = _filled_in(given, choice.name, entry, selection)
                values |= _for_a_script(given, options) if choice.is_script else {}
                as_written = is_users and "backend" not in given
                case = Case(name=choice.name, multiplied=multiplied, as_written=as_written, **model, **values)
                impossible = _why_impossible(case, entry, report)
                skip = PlannedSkip(Skip.NOT_APPLICABLE, impossible) if impossible else choice.skip
                if not impossible or given == asked:  # nobody asked for the others by name
                    planned[case.id] = _costed(case, entry, skip)
    only = set(selection.only)
    if lost := only - planned.keys():
        raise UserError(f"the run's options no longer give {min(lost)}. Its catalog has changed.")
    return [item for key, item in planned.items() if not only or key in only]


def _in_each_dtype(given: dict[str, Any], entry: Entry) -> list[dict[str, Any]]:
    is_every = given.get("dtype") == EVERY_DTYPE
    return [given | {"dtype": dtype} for dtype in entry.dtypes] if is_every else [given]


def _for_a_script(given: dict[str, Any], options: Options) -> dict[str, Any]:
    return {
        "is_script": True,
        "mode": given["mode"] if "mode" in options.axes else "native",
        "overrides": tuple(name for name in SCRIPTS_ARGUMENTS if name in given),
    }


def _filled_in(given: dict[str, Any], name: str, entry: Entry, selection: Selection) -> dict[str, Any]:
    values = {
        "batch_size": entry.batch_size(given["device"], selection.is_small),
        "variant": entry.fast_variant if selection.is_small and not given.get("pretrained") else "",
        "dtype": "native",
        **given,
    }
    values["batch_size"] = selection.batch_sizes.get(name.casefold(), values["batch_size"])
    if values.get("regions") == NONE:
        values["regions"] = ""
    if values["dtype"] == AMP:
        values["dtype"] = "amp-bfloat16" if given["device"] == "cpu" else "amp-float16"
    elif values["dtype"] == "native" and not entry.build:
        values["dtype"] = next(iter(entry.dtypes), "float32")
    return values | _upstream_defaults(given, selection) if given["device"].startswith("cuda") else values


def _upstream_defaults(given: dict[str, Any], selection: Selection) -> dict[str, Any]:
    """They give way to whatever was asked for."""
    values: dict[str, Any] = {"tf32": given.get("tf32", "tf32" in selection.upstream_defaults)}
    options = shlex.split(given.get("config", ""))
    is_set = "compile_mode" in given or any(each.partition("=")[0].endswith(CUDA_GRAPHS) for each in options)
    if (
        "cudagraphs" in selection.upstream_defaults
        and given.get("backend", "inductor") == "inductor"
        and not is_set
    ):
        values["config"] = shlex.join(sorted([*options, f"{CUDA_GRAPHS}=true"]))
    return values


def has_inductor_option(case: Case, report: EnvironmentReport) -> bool:
    switched = case.freezing or case.cpp_wrapper or case.compile_mode != "default"
    return switched or not report.inductor_options.isdisjoint(case.options)


def _why_impossible(case: Case, entry: Entry, report: EnvironmentReport) -> str:
    if case.is_script and (flag := _scripts_own_choice(case)):
        return f"{flag} cannot be imposed on a script, so use its own arguments"
    if case.regions and case.backend in EXPORT_BACKENDS:
        return "regions are for torch.compile only"
    if not case.is_script and case.mode not in entry.modes:
        return f"it does not run in {case.mode}"
    if case.dtype in tensor_dtypes() and case.dtype not in entry.dtypes:
        return f"it does not run in {case.dtype}"
    if entry.is_operator and (case.batch_size or case.ddp or case.regions):
        return "an operator's samples have no batch and no modules"
    if case.tf32 and not case.device.startswith("cuda"):
        return "TF32 is for CUDA devices only"
    if case.variant and not entry.fast_variant:
        return "it has no variants"
    if not report.uses_inductor.get(case.backend, True) and has_inductor_option(case, report):
        return f"it has an option of Inductor's, which {case.backend} does not use"
    if case.compiled_autograd and case.backend in EXPORT_BACKENDS:
        return "compiled autograd is for torch.compile only"
    if case.ddp and case.edge_cases:
        return "edge cases are for one process only"
    if case.ddp and (not case.training or case.backend in EXPORT_BACKENDS):
        return f"DDP is {'for torch.compile' if case.training else 'for training'} only"
    if case.training and (case.freezing or case.backend == AOT_INDUCTOR):
        return f"{'freezing' if case.freezing else 'AOTInductor'} is for inference only"
    return ""


def _scripts_own_choice(case: Case) -> str:
    asked = {
        f"--backend {case.backend}": case.backend in EXPORT_BACKENDS,
        f"--dtype {case.dtype}": case.dtype != "native" and not case.dtype.startswith(AMP),
        "--batch-size": case.batch_size,
        "--dynamic-batch-only": case.dynamic_batch_only,
        "--pretrained": case.pretrained,
        "--ddp": case.ddp,
    }
    return next((flag for flag, is_set in asked.items() if is_set), "")


def _costed(case: Case, entry: Entry, skip: PlannedSkip | None) -> Planned:
    batches = case.batch_size / entry.batch.fast if case.batch_size and entry.batch else 0
    cost, memory = entry.cost_s, entry.memory_gb * 1e9 * (1 + batches / 16)
    if entry.params and entry.fast_variant and not case.variant:  # the costs are those of a smaller model
        cost += entry.params * SECONDS_PER_PARAMETER
        memory += entry.params * BYTES_PER_PARAMETER
    factor = TRAINING_FACTOR * (case.ddp or 1) if case.training or case.is_script else 1
    return Planned(case, entry, cost * factor, int(memory * factor), skip)


def missing(entry: Entry) -> PlannedSkip | None:
    if entry.needs and not any(metadata.distributions(name=entry.needs)):
        return PlannedSkip(Skip.UNAVAILABLE, f"needs {entry.needs}, which is not installed")
    return None
