"""All that can be known of a run from its options and files, before torch is imported."""

import shlex
from dataclasses import dataclass
from typing import Any

from compilebench.errors import UserError
from compilebench.records import protocol
from compilebench.records.case import Case
from compilebench.records.options import Options
from compilebench.records.script import Command
from compilebench.records.suite import Suite
from compilebench.records.target import Target
from compilebench.sweep import plan
from compilebench.system.files import digest


@dataclass(frozen=True)
class Request:
    options: Options
    directory: str  # where its relative paths start
    suites: tuple[Suite, ...]
    choices: list[plan.Choice]
    sources: dict[str, str]  # the digest of each of the user's files
    unlisted: tuple[str, ...]  # names that a suite's library must know
    zoos: tuple[Suite, ...] = ()  # whose models are not among the choices until `with_zoos` brings them

    @classmethod
    def of(cls, options: Options, directory: str) -> "Request":
        if not (options.selection.suites or options.selection.models or options.selection.scripts):
            raise UserError(
                "say what to run, like --suite timm --fast, --model file.py:build or --script train.py."
            )
        suites = plan.suites_for(options.selection, directory)
        return cls._of(options, directory, suites, plan.zoos_among(suites, options.selection))

    def with_zoos(self, listed: tuple[Suite, ...]) -> "Request":
        by_name = {suite.name: suite for suite in listed}
        suites = tuple(by_name.get(suite.name, suite) for suite in self.suites)
        return self._of(self.options, self.directory, suites, ()) if listed else self

    @classmethod
    def _of(
        cls, options: Options, directory: str, suites: tuple[Suite, ...], zoos: tuple[Suite, ...]
    ) -> "Request":
        choices = plan.choose(options.selection, tuple(suite for suite in suites if suite not in zoos))
        if not zoos:
            plan.require_something_to_run([(choice.name, choice.skip) for choice in choices])
        plan.require_sane_size(choices, options)
        models = [choice for choice in choices if not choice.is_script]
        builds = (choice.suite.entry(choice.name).build if choice.suite else choice.name for choice in models)
        sources = plan.verify_sources([*builds, *_values(options, "backend")], directory)
        sources |= {str(suite.file): digest(suite.file.read_bytes()) for suite in suites if suite.file}
        sources |= {text: Command.parse(text).verify(directory) for text in options.selection.scripts}
        unlisted = tuple(
            choice.name for choice in models if not choice.suite and not Target.parse(choice.name)
        )
        return cls(options, directory, suites, choices, sources, unlisted, zoos)

    @property
    def query(self) -> protocol.EnvironmentQuery:
        """What the plan needs to know from torch."""
        axes, backends = self.options.axes, _values(self.options, "backend")
        options = tuple(o for config in _values(self.options, "config") for o in shlex.split(config))
        devices, ranks = tuple(axes.get("device", ())), max(axes.get("ddp", [1]))
        return protocol.EnvironmentQuery(
            self.suites, self.unlisted, backends, devices, options, ranks, self.zoos
        )

    def plan(self, report: protocol.EnvironmentReport) -> list[plan.Planned]:
        planned = plan.plan(self.options, self.choices, self.suites, report)
        plan.require_something_to_run([(item.case.name, item.skip) for item in planned])
        return planned


def _values(options: Options, axis: str) -> tuple[Any, ...]:
    return tuple(options.axes.get(axis, [Case.model_fields[axis].default]))
