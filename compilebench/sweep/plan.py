"""From options to the list of cases."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from compilebench.case import USER_SUITE, Case
from compilebench.catalog import Entry
from compilebench.errors import UserError
from compilebench.options import Options, Selection
from compilebench.protocol import Findings
from compilebench.suite import EVERY_SUITE, Suite, find_suites
from compilebench.target import Target

# Guesses, which only decide the order and how many cases start at once.
TRAINING_FACTOR = 3
BYTES_PER_PARAMETER = 18  # the model, a lane's copy of it, the float64 copy, and some activations
SECONDS_PER_PARAMETER = 2e-7


@dataclass(frozen=True)
class Choice:
    """A selected model. `suite` is None for a user's file, and for a name that no catalog lists."""

    name: str
    suite: Suite | None
    skip: str = ""


@dataclass(frozen=True)
class Planned:
    case: Case
    entry: Entry
    cost_s: float
    memory_bytes: int
    skip: str = ""


def suites_for(selection: Selection, directory: str = ".") -> tuple[Suite, ...]:
    """The suites asked for or, if none was, those in which to look up --model."""
    suites = find_suites(selection.suites or [EVERY_SUITE], directory, selection.torchbench_dir)
    # Given a checkout, the user means its model and not another suite's of the same name.
    return tuple(sorted(suites, key=lambda suite: not suite.checkout))


def choose(selection: Selection, suites: tuple[Suite, ...]) -> list[Choice]:
    if selection.models:
        choices = [
            Choice(name, next((suite for suite in suites if name in suite.catalog.models), None))
            for name in dict.fromkeys(selection.models)
        ]
    else:
        choices = [
            Choice(name, suite, (selection.fast and too_slow(suite, name)) or _missing(entry))
            for suite in suites
            for name, entry in suite.catalog.models.items()
        ]
    include, exclude = _patterns("-k", selection.include), _patterns("-x", selection.exclude)
    return [
        choice
        for choice in choices
        if (not include or any(pattern.search(choice.name) for pattern in include))
        and not any(pattern.search(choice.name) for pattern in exclude)
    ]


def too_slow(suite: Suite, name: str) -> str:
    cost, limit = suite.catalog.models[name].cost_s, suite.catalog.fast_limit_s
    return "" if cost <= limit else f"too slow for --fast: costs {cost:g} s, and the limit is {limit:g} s"


def require_something_to_run(skips: list[tuple[str, str]]) -> None:
    """`skips` has each selected model's name, and why it is skipped if it is."""
    if not skips:
        raise UserError("no model matches. `compilebench list` shows the names.")
    if all(why for _, why in skips):
        name, why = skips[0]
        advice = f" Name one to run it: --model {name}" if "--fast" in why else ""
        raise UserError(f"every model that matches is skipped. {name}: {why}.{advice}")


def verify_sources(texts: Iterable[str], directory: str) -> dict[str, str]:
    """The digest of each user's file among `texts`."""
    targets = ((text, Target.parse(text, directory)) for text in dict.fromkeys(texts))
    return {text: target.verify() for text, target in targets if target}


def plan(
    options: Options, choices: list[Choice], suites: tuple[Suite, ...], findings: Findings
) -> list[Planned]:
    by_name = {suite.name: suite for suite in suites}
    axes = {"threads": [findings.environment.cores], **options.axes, "device": [findings.environment.device]}
    planned = (
        _planned(
            choice,
            choice.suite or by_name.get(findings.suite_of.get(choice.name, "")),
            dict(zip(axes, values, strict=True)),
            options.selection.fast,
        )
        for choice, values in itertools.product(choices, itertools.product(*axes.values()))
    )
    only = set(options.selection.only)
    return [item for item in planned if not only or item.case.id in only]


def _planned(choice: Choice, suite: Suite | None, given: dict[str, Any], fast: bool) -> Planned:
    entry = suite.entry(choice.name) if suite else Entry(build=choice.name)
    given.setdefault("batch_size", entry.batch_size(given["device"], fast))
    given.setdefault("variant", entry.fast_variant if fast and not given.get("pretrained") else "")
    if not entry.build and given.get("dtype", "native") == "native":
        given["dtype"] = "float32"
    case = Case(
        suite=suite.name if suite else USER_SUITE,
        name=choice.name,
        checkout=suite.checkout if suite else "",
        **given,
    )
    skip = choice.skip
    if case.mode not in entry.modes:
        skip = f"it does not run in {case.mode}"
    elif case.variant and not entry.fast_variant:
        skip = "it has no variants"

    batches = case.batch_size / entry.batch.fast if case.batch_size and entry.batch else 0
    cost, memory = entry.cost_s, entry.memory_gb * 1e9 * (1 + batches / 16)
    if entry.params and entry.fast_variant and not case.variant:  # the costs are those of a smaller model
        cost += entry.params * SECONDS_PER_PARAMETER
        memory += entry.params * BYTES_PER_PARAMETER
    factor = TRAINING_FACTOR if case.training else 1
    return Planned(case, entry, cost * factor, int(memory * factor), skip)


def _missing(entry: Entry) -> str:
    if entry.needs and not any(metadata.distributions(name=entry.needs)):
        return f"needs {entry.needs}, which is not installed"
    return ""


def _patterns(flag: str, expressions: tuple[str, ...]) -> list[re.Pattern[str]]:
    try:
        return [re.compile(expression, re.IGNORECASE) for expression in expressions]
    except re.error as error:
        raise UserError(f"{flag} {error.pattern!r} is not a regular expression: {error}.") from None
