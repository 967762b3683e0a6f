"""A whole run: check the request, start or resume its folder, and keep the folder current."""

import contextlib
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

from compilebench.errors import UserError
from compilebench.records import protocol
from compilebench.records.environment import Environment, differences
from compilebench.records.hooks import loss
from compilebench.records.options import Options, changes
from compilebench.records.result import Cost, Result, Status
from compilebench.runs import folder
from compilebench.runs.folder import Manifest, Run
from compilebench.runs.spreadsheets import export
from compilebench.sweep import plan
from compilebench.sweep.cache_home import cache_home
from compilebench.sweep.kept_cache import kept_cache
from compilebench.sweep.kept_toolchain import kept_toolchain
from compilebench.sweep.request import Request
from compilebench.sweep.resuming import as_recorded, asked, require_same, taken_up
from compilebench.sweep.server import ForkServer, fork_server
from compilebench.sweep.supervise import Supervisor
from compilebench.system import disk

EXPORT_SHARE = 0.02  # of the time, at most, goes to rewriting the CSV files


class Observer(Protocol):
    def surveyed(self, environment: Environment) -> None: ...
    def preparing_toolchain(self) -> None: ...
    def warned(self, text: str) -> None: ...
    def started(self, run: Run, todo: list[plan.Planned]) -> None: ...
    def progressed(self, active_s: dict[str, float]) -> None: ...
    def finished(self, result: Result) -> None: ...


def sweep(options: Options, directory: str, out: Path, resume: bool, observer: Observer) -> tuple[Run, bool]:
    """Returns the run, and whether compilebench itself failed on some case."""
    request = Request.of(options, directory)
    timed = not options.settings.accuracy
    disks = [disk.of_run(out), *([disk.of_cache(cache_home())] if options.settings.cache == "keep" else [])]
    with (
        folder.claimed(out, resume),
        fork_server(request.only_cpu, directory, timed) as server,
        disk.suspected(*disks),
    ):
        disk.require_room(disks)
        run = folder.read(out) if folder.has_run(out) else None
        if run and run.manifest.parts:
            raise UserError(
                f"{out} was run on several machines. Finish it with --resume --executor slurm,"
                " or resume its parts and merge again."
            )
        if run:
            then = asked(run.manifest.options, run.manifest.sources)
            require_same("other options", changes(then, asked(options, request.sources)))
        started, began = datetime.now(UTC), time.monotonic()
        findings = request.survey(server)
        environment = findings.environment
        observer.surveyed(environment)
        planned, elsewhere = request.plan(findings)
        planned = as_recorded(planned, run) if run else planned
        cases = tuple(item.case for item in planned)
        if run:
            require_same("another environment", differences(run.manifest.environment, environment))
            if run.manifest.cases != cases:
                raise UserError("cannot resume: the suite's catalog has changed since the run began.")
            run = taken_up(run, directory)
        todo = [item for item in planned if not run or item.case.id not in run.finished]
        running = [item for item in todo if not item.skip]
        import_loaders(server, request, running)
        imports_s = time.monotonic() - began

        cache = kept_cache(environment) if options.settings.cache == "keep" else None
        if devices := {item.case.device for item in running if item.case.backend in findings.using_inductor}:
            observer.preparing_toolchain()
        cost = warm_up(server, sorted(devices), environment)
        toolchain = cost if devices else None
        if server.broken:
            observer.warned(loss(server.broken))
        run = run or folder.create(
            out,
            Manifest(
                started=started,
                directory=directory,
                options=options,
                sources=request.sources,
                unlisted=request.unlisted,
                environment=environment,
                imports_s=imports_s,
                toolchain=toolchain,
                cases=cases,
                elsewhere=tuple(item.case for item in elsewhere),
            ),
        )
        supervisor = Supervisor(server, run, running, options.settings, cache)
        try:
            _work_through(todo, run, supervisor, observer, options.settings.max_failures)
        finally:
            _export(run)
        return run, supervisor.own_fault


def rehearse(options: Options, directory: str) -> tuple[list[plan.Planned], Environment]:
    """The plan, with nothing run or written."""
    request = Request.of(options, directory)
    with fork_server(request.only_cpu, directory) as server:
        findings = request.survey(server)
    return request.plan(findings)[0], findings.environment


def import_loaders(server: ForkServer, request: Request, running: list[plan.Planned]) -> None:
    used = {item.case.suite for item in running}
    loaders = {item.entry.loader for item in running if item.entry.loader and not item.case.source_dir}
    server.ask(protocol.Import(tuple(s for s in request.suites if s.name in used), tuple(sorted(loaders))))


def warm_up(server: ForkServer, devices: list[str], environment: Environment) -> Cost:
    """`devices` are those that Inductor compiles for. It starts from what an earlier sweep prepared."""
    wall, cpu = time.monotonic(), server.cpu_seconds()
    toolchain = server.scratch / "toolchain"
    with (
        kept_toolchain(environment, toolchain) if devices else contextlib.nullcontext(),
        disk.suspected(disk.temporary(disk.FOR_TOOLCHAIN)),
    ):
        for request in [protocol.WarmUp(device, toolchain) for device in devices] or [
            protocol.WarmUp("cpu", None)
        ]:
            # In the server itself if it can be, so that every case inherits what it sets up. Any compile
            # initialises a GPU that it can see.
            server.broken |= server.ask(request) if environment.device == "cpu" else server.perform(request)
        disk.temporary().require_room()  # a probe that had no room fails silently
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
    with contextlib.closing(supervisor.results()) as results:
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
    export(run)
    return time.monotonic() + (time.thread_time() - began) / EXPORT_SHARE
