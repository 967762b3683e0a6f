"""From options to the list of cases."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from compilebench.case import USER_SUITE, Case
from compilebench.catalog import Suite, load_suite, suite_names
from compilebench.errors import UserError
from compilebench.options import Options, Selection
from compilebench.protocol import Findings
from compilebench.target import Target

# Guesses for a user's model. They only decide the order and how many cases start at once.
USER_COST_S = 30.0
USER_MEMORY_GB = 1.0
TRAINING_FACTOR = 3


@dataclass(frozen=True)
class Choice:
    """A selected model. `suite` is None for a user's file, and for a name that no catalog lists."""

    name: str
    suite: Suite | None
    skip: str = ""


@dataclass(frozen=True)
class Planned:
    case: Case
    loader: str | None
    cost_s: float
    memory_bytes: int
    skip: str = ""


def suites_for(selection: Selection) -> tuple[Suite, ...]:
    """The suites asked for or, if none was, those in which to look up --model."""
    return tuple(map(load_suite, dict.fromkeys(selection.suites or suite_names())))


def choose(selection: Selection, suites: tuple[Suite, ...]) -> list[Choice]:
    if selection.models:
        choices = [
            Choice(name, next((suite for suite in suites if name in suite.catalog.models), None))
            for name in dict.fromkeys(selection.models)
        ]
    else:
        choices = [
            Choice(name, suite, _too_slow(suite, name) if selection.fast else "")
            for suite in suites
            for name in suite.catalog.models
        ]
    include, exclude = _patterns("-k", selection.include), _patterns("-x", selection.exclude)
    return [
        choice
        for choice in choices
        if (not include or any(pattern.search(choice.name) for pattern in include))
        and not any(pattern.search(choice.name) for pattern in exclude)
    ]


def require_something_to_run(choices: list[Choice]) -> None:
    if not choices:
        raise UserError("no model matches. `compilebench list` shows the names.")
    if all(choice.skip for choice in choices):
        raise UserError(
            f"--fast skips every model that matches. Name one to run it: --model {choices[0].name}"
        )


def verify_sources(texts: Iterable[str], directory: str) -> dict[str, str]:
    """The digest of each user's file among `texts`."""
    return {text: target.verify() for text in texts if (target := Target.parse(text, directory))}


def plan(
    options: Options, choices: list[Choice], suites: tuple[Suite, ...], findings: Findings
) -> list[Planned]:
    device = findings.environment.device
    by_name = {suite.name: suite for suite in suites}
    axes = {"threads": [findings.environment.cores], **options.axes, "device": [device]}
    planned = []
    for choice, values in itertools.product(choices, itertools.product(*axes.values())):
        given = dict(zip(axes, values, strict=True))
        suite = choice.suite or by_name.get(findings.suite_of.get(choice.name, ""))
        if suite:
            entry = suite.catalog.models.get(choice.name, suite.catalog.default)
            given.setdefault("batch_size", entry.batch_size(device, options.selection.fast))
            if given.get("dtype", "native") == "native":
                given["dtype"] = "float32"
            cost, memory = entry.cost_s, entry.memory_gb * (1 + given["batch_size"] / entry.batch.fast / 16)
        else:
            cost, memory = USER_COST_S, USER_MEMORY_GB
        case = Case(suite=suite.name if suite else USER_SUITE, name=choice.name, **given)
        factor = TRAINING_FACTOR if case.training else 1
        planned.append(
            Planned(
                case, suite.loader if suite else None, cost * factor, int(memory * factor * 1e9), choice.skip
            )
        )
    return planned


def _too_slow(suite: Suite, name: str) -> str:
    cost, limit = suite.catalog.models[name].cost_s, suite.catalog.fast_limit_s
    return "" if cost <= limit else f"too slow for --fast: costs {cost:g} s, and the limit is {limit:g} s"


def _patterns(flag: str, expressions: tuple[str, ...]) -> list[re.Pattern[str]]:
    try:
        return [re.compile(expression, re.IGNORECASE) for expression in expressions]
    except re.error as error:
        raise UserError(f"{flag} {error.pattern!r} is not a regular expression: {error}.") from None
