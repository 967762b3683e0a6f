"""All that can be known of a run from its options and files, before torch is imported."""

import dataclasses
import shlex
from dataclasses import dataclass
from typing import Any

from compilebench.errors import UserError
from compilebench.records import protocol
from compilebench.records.case import Case
from compilebench.records.environment import result_variables
from compilebench.records.options import Options
from compilebench.records.suite import Suite
from compilebench.records.target import Target
from compilebench.sweep import plan, shard
from compilebench.sweep.server import ForkServer
from compilebench.system.files import digest


@dataclass(frozen=True)
class Request:
    options: Options
    suites: tuple[Suite, ...]
    choices: list[plan.Choice]
    sources: dict[str, str]  # the digest of each of the user's files
    unlisted: tuple[str, ...]  # names that a suite's library must know

    @classmethod
    def of(cls, options: Options, directory: str) -> "Request":
        if not options.selection.suites and not options.selection.models:
            raise UserError("say what to run, for example --suite timm --fast, or --model file.py:build.")
        suites = plan.suites_for(options.selection, directory)
        choices = plan.choose(options.selection, suites)
        plan.require_something_to_run([(choice.name, choice.skip) for choice in choices])
        plan.require_sane_size(choices, options)
        builds = (
            choice.suite.entry(choice.name).build if choice.suite else choice.name for choice in choices
        )
        sources = plan.verify_sources([*builds, *_values(options, "backend")], directory)
        sources |= {str(suite.file): digest(suite.file.read_bytes()) for suite in suites if suite.file}
        unlisted = tuple(
            choice.name for choice in choices if not choice.suite and not Target.parse(choice.name)
        )
        return cls(options, suites, choices, sources, unlisted)

    @property
    def only_cpu(self) -> bool:
        return self.options.axes.get("device") == ["cpu"]

    def survey(self, server: ForkServer) -> protocol.Findings:
        options = tuple(o for config in _values(self.options, "config") for o in shlex.split(config))
        devices, ranks = tuple(self.options.axes.get("device", ())), max(self.options.axes.get("ddp", [1]))
        return survey(
            server,
            protocol.EnvironmentQuery(
                self.suites, self.unlisted, _values(self.options, "backend"), devices, options, ranks
            ),
        )

    def plan(self, findings: protocol.Findings) -> tuple[list[plan.Planned], list[plan.Planned]]:
        """This shard's cases, and the other shards'."""
        planned = plan.plan(self.options, self.choices, self.suites, findings)
        plan.require_something_to_run([(item.case.name, item.skip) for item in planned])
        part = self.options.selection.shard
        return shard.split(planned, *part) if part else (planned, [])


def survey(server: ForkServer, request: protocol.EnvironmentQuery) -> protocol.Findings:
    # A library that the survey must ask, and that every case will need, is imported only once.
    server.ask(protocol.Import(request.suites if request.models and len(request.suites) == 1 else ()))
    findings: protocol.Findings = server.perform(request)
    # The user's variables, not the ones that the server was started with.
    environment = findings.environment.model_copy(update={"variables": result_variables()})
    return dataclasses.replace(findings, environment=environment)


def _values(options: Options, axis: str) -> tuple[Any, ...]:
    return tuple(options.axes.get(axis, [Case.model_fields[axis].default]))
