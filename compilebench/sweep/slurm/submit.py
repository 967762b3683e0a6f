"""A whole run on Slurm: plan it here, have jobs run its shards, and keep one folder current."""

import contextlib
import dataclasses
import shlex
import shutil
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from rich.console import Console

from compilebench.errors import UserError
from compilebench.records import protocol
from compilebench.records.environment import Environment
from compilebench.records.options import Cluster, Options, changes
from compilebench.records.result import Result, Status
from compilebench.runs import folder
from compilebench.runs.folder import Manifest, Run
from compilebench.runs.merging import software
from compilebench.runs.spreadsheets import export
from compilebench.sweep import shard
from compilebench.sweep.plan import Planned
from compilebench.sweep.request import Request
from compilebench.sweep.resuming import as_recorded, asked, require_same, taken_up
from compilebench.sweep.server import fork_server
from compilebench.sweep.slurm.queue import Queue
from compilebench.sweep.slurm.watch import JOBS, Shard, Watch
from compilebench.system import disk, files
from compilebench.views import terminal

CLUSTER = Path(JOBS, "cluster.json")


def fan_out(
    options: Options,
    directory: str,
    out: Path,
    resume: bool,
    cluster: Cluster,
    console: Console,
    surveyed: Callable[[Environment], None],
) -> tuple[Run, bool]:
    """Returns the run, and whether compilebench itself failed on some case."""
    request, queue = Request.of(options, directory), Queue(out)
    with folder.claimed(out, resume), disk.suspected(disk.of_run(out)):
        earlier = folder.read(out) if folder.has_run(out) else None
        cluster = _remembered(out, cluster)
        device = earlier.manifest.environment.device if earlier else "cuda" if cluster.gpus else "cpu"
        findings = _survey(request, directory, options.axes.get("device", [device])[0])
        terminal.say(console, terminal.torch_line(findings.environment))
        surveyed(findings.environment)
        planned, elsewhere = request.plan(findings)
        if earlier:
            _require_resumable(earlier, request, findings, as_recorded(planned, earlier))
            earlier = taken_up(earlier, directory)  # jobs run in the directory that the manifest has
        elif "shards" in cluster.model_fields_set:
            shard.deal([item for item in planned if not item.skip], cluster.shards)  # refuses too many
        run = earlier or folder.create(out, _manifest(request, directory, findings, planned, elsewhere))
        watch = Watch(run, queue, cluster, _for_jobs(options, device), console)
        try:
            _work_through(planned, watch, cluster, options.settings.max_failures)
        except UserError:
            if not earlier and not watch.gathered:
                _empty(out)
            raise
        except KeyboardInterrupt:
            finish = f"compilebench run --resume --out {shlex.quote(str(out))} --executor slurm"
            terminal.say(console, f"Interrupted. To finish: {finish}")
            raise
        return watch.run, watch.own_fault


def _work_through(planned: list[Planned], watch: Watch, cluster: Cluster, max_failures: int | None) -> None:
    try:
        files.write_atomically(watch.run.path / CLUSTER, cluster.model_dump_json())
        watch.settle()  # the jobs of a process that was killed
        left = {case.id for case in watch.run.manifest.cases} - watch.run.finished.keys()
        for item in planned:
            if item.skip and item.case.id in left:
                watch.run.add(Result(case=item.case, status=Status.SKIPPED, reason=item.skip))
        export(watch.run)
        todo = [item for item in planned if not item.skip and item.case.id in left]
        count = min(cluster.shards, len(todo))
        shards = [
            Shard(f"{index}/{count}", [item.case.id for item in part])
            for index, part in enumerate(shard.deal(todo, count), 1)
        ]
        watch.follow(shards, max_failures)
    finally:
        try:
            watch.settle()
        finally:
            export(watch.run)
    if watch.refusals and not watch.gathered:
        raise UserError(watch.refusals[0])


def _remembered(out: Path, given: Cluster) -> Cluster:
    with contextlib.suppress(FileNotFoundError, ValueError):
        stored = Cluster.model_validate_json((out / CLUSTER).read_bytes())
        return stored.model_copy(update=given.model_dump(exclude_unset=True))
    return given


def _survey(request: Request, directory: str, device: str) -> protocol.Findings:
    """This machine may have no accelerator. A backend that it cannot load is left for the nodes to judge."""
    backends = request.options.axes.get("backend", [])
    unloaded = {backend for backend in backends if ":" in backend}
    with fork_server(only_cpu=True, directory=directory) as server:

        def survey(**axes: list[str]) -> protocol.Findings:
            options = _with_axes(request.options, device=["cpu"], **axes)
            return dataclasses.replace(request, options=options).survey(server)

        try:
            findings, unloaded = survey(), set()
        except UserError:
            if not unloaded:
                raise
            findings = survey(backend=[backend for backend in backends if backend not in unloaded])
    environment = findings.environment.model_copy(update={"device": device})
    return dataclasses.replace(
        findings, environment=environment, using_inductor=findings.using_inductor | unloaded
    )


def _with_axes(options: Options, **axes: list[str]) -> Options:
    return options.model_copy(update={"axes": options.axes | axes})


def _for_jobs(options: Options, device: str) -> Options:
    """Every node must use the planned device, whatever it has. Failures are counted here, over all jobs."""
    settings = options.settings.model_copy(update={"max_failures": None})
    pinned = _with_axes(options, device=options.axes.get("device", [device]))
    return pinned.model_copy(update={"settings": settings})


def _manifest(
    request: Request,
    directory: str,
    findings: protocol.Findings,
    planned: list[Planned],
    elsewhere: list[Planned],
) -> Manifest:
    """The first node to finish a case supplies the environment and the one-off costs."""
    return Manifest(
        started=datetime.now(UTC),
        directory=directory,
        options=request.options,
        sources=request.sources,
        unlisted=request.unlisted,
        environment=findings.environment,
        imports_s=0,
        toolchain=None,
        cases=tuple(item.case for item in planned),
        elsewhere=tuple(item.case for item in elsewhere),
    )


def _require_resumable(
    run: Run, request: Request, findings: protocol.Findings, planned: list[Planned]
) -> None:
    manifest = run.manifest
    then, now = asked(manifest.options, manifest.sources), asked(request.options, request.sources)
    require_same("other options", changes(then, now))
    require_same("other software", software(manifest.environment).differences(software(findings.environment)))
    possible = {item.case.model_copy(update={"threads": None}) for item in planned}
    for case in manifest.cases:
        if case.id not in run.finished and case.model_copy(update={"threads": None}) not in possible:
            raise UserError(
                f"cannot resume: the run's options no longer give {case.id}. "
                "The catalog has changed, or the run is a merge of different sweeps."
            )


def _empty(out: Path) -> None:
    for path in out.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
