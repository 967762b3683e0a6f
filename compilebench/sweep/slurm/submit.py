"""A whole run on Slurm: plan it here, have jobs run its shards, and keep one folder current."""

import contextlib
import shlex
import shutil
from pathlib import Path

from compilebench.errors import UserError
from compilebench.records.options import Cluster
from compilebench.runs import folder
from compilebench.runs.folder import Run
from compilebench.runs.spreadsheets import export
from compilebench.sweep import manifests, shard
from compilebench.sweep.plan import Planned
from compilebench.sweep.progress import SweepProgress
from compilebench.sweep.request import Request
from compilebench.sweep.session import start_up
from compilebench.sweep.slurm.queue import Queue
from compilebench.sweep.slurm.watch import JOBS, Shard, Watch
from compilebench.system import disk, files

CLUSTER = Path(JOBS, "cluster.json")


def sweep_on_slurm(
    request: Request, out: Path, resume: bool, progress: SweepProgress, cluster: Cluster
) -> tuple[Run, bool]:
    """Like `sweep`. The first node to finish a case supplies the manifest's environment and one-off costs."""
    options, queue = request.options, Queue(out)
    with folder.claimed(out, resume), disk.suspected(disk.of_run(out)):
        earlier = manifests.earlier_run(out, request, on_cluster=True)
        cluster = _remembered(out, cluster)
        default_device = earlier.manifest.environment.device if earlier else "cuda" if cluster.gpus else "cpu"
        devices = options.axes.get("device", [default_device])
        with start_up(request, remote_device=devices[0]) as session:
            progress.describe(session.environment, is_local=False)
            todo, elsewhere = session.plan()
        if earlier:
            run, todo = manifests.resumed(earlier, session, todo, on_cluster=True)
        else:
            if "shards" in cluster.model_fields_set:
                shard.deal([item for item in todo if not item.skip], cluster.shards)  # refuses too many
            run = manifests.new_run(out, session, todo, elsewhere)
        # Every node must use the planned device, whatever it has. Failures are counted here, over all jobs.
        pinned = options.model_copy(update={"axes": options.axes | {"device": devices}})
        watch = Watch(run, queue, cluster, pinned.with_settings(max_failures=None), progress.say)
        try:
            _work_through(todo, watch, cluster, options.settings.max_failures)
        except UserError:
            if not earlier and not watch.gathered:
                _empty(out)
            raise
        except KeyboardInterrupt:
            finish = f"compilebench run --resume --out {shlex.quote(str(out))} --executor slurm"
            progress.say(f"Interrupted. To finish: {finish}")
            raise
        return watch.run, watch.own_fault


def _work_through(todo: list[Planned], watch: Watch, cluster: Cluster, max_failures: int | None) -> None:
    try:
        files.write_atomically(watch.run.path / CLUSTER, cluster.model_dump_json())
        watch.settle()  # the jobs of a process that was killed
        manifests.add_skipped(watch.run, todo)
        export(watch.run)
        todo = [item for item in todo if item.case.id not in watch.run.finished]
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


def _empty(out: Path) -> None:
    for path in out.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
