"""A whole run: check the request, start or resume its folder, and keep the folder current."""

import contextlib
import dataclasses
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol

from compilebench import protocol
from compilebench.case import Case
from compilebench.environment import Environment, result_variables
from compilebench.errors import UserError
from compilebench.options import Options
from compilebench.result import Cost, Result, Status
from compilebench.runs import folder
from compilebench.runs.folder import Manifest, Run
from compilebench.sweep import plan
from compilebench.sweep.kept_cache import kept_cache
from compilebench.sweep.server import ForkServer, fork_server
from compilebench.sweep.supervise import Supervisor
from compilebench.target import Target, digest
from compilebench.views.spreadsheets import spreadsheets

EXPORT_SHARE = 0.02  # of the time, at most, goes to rewriting the CSV files


class Observer(Protocol):
    def surveyed(self, environment: Environment) -> None: ...
    def preparing_toolchain(self) -> None: ...
    def started(self, run: Run, todo: list[plan.Planned]) -> None: ...
    def progressed(self, active_s: dict[str, float]) -> None: ...
    def finished(self, result: Result) -> None: ...


def sweep(options: Options, directory: str, out: Path, resume: bool, observer: Observer) -> tuple[Run, bool]:
    """Returns the run, and whether compilebench itself failed on some case."""
    if not options.selection.suites and not options.selection.models:
        raise UserError("say what to run, for example --suite timm --fast, or --model file.py:build.")
    suites = plan.suites_for(options.selection, directory)
    choices = plan.choose(options.selection, suites)
    plan.require_something_to_run([(choice.name, choice.skip) for choice in choices])
    backends = tuple(options.axes.get("backend", [Case.model_fields["backend"].default]))
    builds = (choice.suite.entry(choice.name).build if choice.suite else choice.name for choice in choices)
    sources = plan.verify_sources([*builds, *backends], directory)
    sources |= {str(suite.file): digest(suite.file.read_bytes()) for suite in suites if suite.file}
    unlisted = tuple(choice.name for choice in choices if not choice.suite and not Target.parse(choice.name))
    device = options.axes.get("device", [None])[0]

    with folder.claimed(out, resume), fork_server(device, directory) as server:
        run = folder.read(out) if folder.has_run(out) else None
        if run:
            _require_same(
                "other options", _asked(run.manifest.options, run.manifest.sources), _asked(options, sources)
            )
        started, began = datetime.now(UTC), time.monotonic()
        findings = survey(server, protocol.Survey(suites, unlisted, backends, device))
        observer.surveyed(findings.environment)
        planned = plan.plan(options, choices, suites, findings)
        plan.require_something_to_run([(item.case.name, item.skip) for item in planned])
        cases = tuple(item.case for item in planned)
        if run:
            _require_same(
                "another environment",
                run.manifest.environment.model_dump(),
                findings.environment.model_dump(),
            )
            if run.manifest.cases != cases:
                raise UserError("cannot resume: the suite's catalog has changed since the run began.")
        todo = [item for item in planned if not run or item.case.id not in run.finished]
        running = [item for item in todo if not item.skip]
        used = {item.case.suite for item in running}
        loaders = tuple(
            {item.entry.loader for item in running if item.entry.loader and not item.case.checkout}
        )
        server.ask(protocol.Import(tuple(suite for suite in suites if suite.name in used), loaders))
        imports_s = time.monotonic() - began

        cache = kept_cache(findings.environment) if options.settings.cache == "keep" else None
        toolchain = None
        if findings.uses_inductor and running:
            observer.preparing_toolchain()
            toolchain = warm_up(server, findings.environment.device, cache)
        run = run or folder.create(
            out,
            Manifest(
                started=started,
                directory=directory,
                options=options,
                sources=sources,
                unlisted=unlisted,
                environment=findings.environment,
                imports_s=imports_s,
                toolchain=toolchain,
                cases=cases,
            ),
        )
        supervisor = Supervisor(server, run, options.settings, cache)
        try:
            _work_through(todo, run, supervisor, observer, options.settings.max_failures)
        finally:
            _export(run)
        return run, supervisor.own_fault


def survey(server: ForkServer, request: protocol.Survey) -> protocol.Findings:
    server.ask(protocol.Import(request.suites if request.models and len(request.suites) == 1 else ()))
    findings: protocol.Findings = server.perform(request)
    # The user's variables, not the ones that the server was started with.
    environment = findings.environment.model_copy(update={"variables": result_variables()})
    return dataclasses.replace(findings, environment=environment)


def warm_up(server: ForkServer, device: str, cache: Path | None = None) -> Cost:
    wall, cpu = time.monotonic(), server.cpu_seconds()
    request = protocol.WarmUp(device, cache or server.scratch / "toolchain")
    if device == "cpu":
        server.ask(request)  # in the server itself, so that every case inherits what it sets up
    else:
        server.perform(request)
    return Cost(wall_s=time.monotonic() - wall, cpu_s=server.cpu_seconds() - cpu)


def _work_through(
    todo: list[plan.Planned], run: Run, supervisor: Supervisor, observer: Observer, max_failures: int | None
) -> None:
    for item in todo:
        if item.skip:
            run.add(Result(case=item.case, status=Status.SKIPPED, reason=item.skip))
    todo = [item for item in todo if not item.skip]
    observer.started(run, todo)
    next_export = _export(run)
    stale, failures = False, 0
    with contextlib.closing(supervisor.results(todo)) as results:
        for result in results:
            if result is not None:
                run.add(result)
                stale = True
            if stale and time.monotonic() >= next_export:
                next_export, stale = _export(run), False
            if result is not None:
                observer.finished(result)
                failures += result.status.is_failure
                if failures == max_failures:
                    break
            elif not supervisor.is_timing:
                observer.progressed({job.planned.case.id: job.active_s for job in supervisor.jobs})


def _export(run: Run) -> float:
    """Returns the earliest time for the next export."""
    began = time.thread_time()
    for name, text in spreadsheets(run).items():
        folder.write_atomically(run.path / name, text)
    return time.monotonic() + (time.thread_time() - began) / EXPORT_SHARE


def _asked(options: Options, sources: dict[str, str]) -> dict[str, Any]:
    files = {f"the content of {name}": content[:8] for name, content in sources.items()}
    settings = options.settings.model_dump(exclude={"max_failures"})
    return {**options.selection.model_dump(), **options.axes, **settings, **files}


def _require_same(what: str, then: dict[str, Any], now: dict[str, Any]) -> None:
    changes = [
        f"  {name}: was {then.get(name)}, is now {now.get(name)}"
        for name in {**then, **now}
        if then.get(name) != now.get(name)
    ]
    if changes:
        raise UserError("\n".join([f"cannot resume with {what} than the run began with:", *changes]))
