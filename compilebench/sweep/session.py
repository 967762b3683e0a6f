"""The start-up that `run`, `--dry-run`, `triage`, `doctor` and Slurm share.

`start_up` starts the fork server and asks it about the environment. Each command then takes as many of a
`Session`'s steps as it needs: `plan`, `prepare`, and `start` for each case.
"""

import contextlib
import functools
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from compilebench.errors import UserError
from compilebench.records import protocol
from compilebench.records.case import USER_SUITE, Case, axes
from compilebench.records.environment import result_variables
from compilebench.records.hooks import Hook, loss
from compilebench.records.options import Settings
from compilebench.records.result import Cost, Status
from compilebench.records.suite import Entry
from compilebench.sweep import accelerators, plan, shard
from compilebench.sweep.case_process import CaseProcess
from compilebench.sweep.kept_toolchain import kept_toolchain
from compilebench.sweep.plan import Planned
from compilebench.sweep.request import Request
from compilebench.sweep.resources import Demand, Limits, Placement
from compilebench.sweep.scheduler import Scheduler, Slot, T
from compilebench.sweep.server import ForkServer, fork_server
from compilebench.system import disk, machine

USABLE_MEMORY = 0.9
POOLED_PER_CORE = 8  # cases
TINY_MODEL = Entry(build="compilebench.worker.self_test:tiny_model")
TINY_MODEL_TIMEOUT_S = 30


@contextlib.contextmanager
def start_up(
    request: Request,
    say: Callable[[str], None] = lambda _: None,
    timed: bool = True,
    remote_device: str = "",
    records: bool = False,
) -> Iterator["Session"]:
    """`remote_device` is given when the cases will run on other machines, which have that device.

    If it `records`, each worker reports the functions that it has executed.
    """
    only_cpu = bool(remote_device) or request.query.devices == ("cpu",)
    with fork_server(only_cpu, request.directory, timed, records) as server:
        yield Session(request, server, say, remote_device)


class Session:
    def __init__(self, request: Request, server: ForkServer, say: Callable[[str], None], remote: str) -> None:
        self.server = server
        self.started = datetime.now(UTC)
        self.imports_s = 0.0
        self.toolchain: Cost | None = None
        self.broken: frozenset[Hook] = frozenset()  # as far as the self-test has shown
        self._late_error: UserError | None = None  # why `step` could not prepare the toolchain
        self._unity_passed: Path | None = None
        self._say = say
        self._began = time.monotonic()
        query = request.query
        if remote:  # this machine may lack the device, and what a user's backend needs
            registered = tuple(backend for backend in query.backends if ":" not in backend)
            query = replace(query, devices=("cpu",), backends=registered)
        # A library that the query must ask, and that every case will need, is imported only once.
        server.ask(protocol.Import(query.suites if query.models and len(query.suites) == 1 else query.zoos))
        report = server.perform(query, "loading the backend and finding the device")
        self.request = request.with_zoos(report.zoos)
        self._local_device = report.environment.device
        # The variables are the user's, not the ones that the server was started with.
        update = {"variables": result_variables(), "device": remote or self._local_device}
        self.environment = report.environment.model_copy(update=update)
        self.report: protocol.EnvironmentReport = replace(report, environment=self.environment)

    def plan(self) -> tuple[list[Planned], list[Planned]]:
        """This shard's cases, and the other shards'."""
        planned = as_asked = self.request.plan(self.report)
        if ruled_out := self._backends_without_inductor(planned):
            known = self.report.uses_inductor | dict.fromkeys(ruled_out, False)
            planned = self.request.plan(replace(self.report, uses_inductor=known))
        if not (part := self.request.options.selection.shard):
            return planned, []
        # The split ignores what trying a backend showed, so that it is the same on every machine.
        ours = {item.case.id for item in shard.deal(as_asked, part[1])[part[0] - 1]}
        elsewhere = [item for item in planned if item.case.id not in ours]
        return [item for item in planned if item.case.id in ours], elsewhere

    def _backends_without_inductor(self, planned: list[Planned]) -> set[str]:
        """Only a backend that is not torch's own, and that was given an option of Inductor's, is tried."""
        cases = {
            (item.case.backend, item.case.mode): item.case
            for item in planned
            if item.case.backend not in self.report.uses_inductor
            and not item.skip
            and plan.has_inductor_option(item.case, self.report)
        }
        in_doubt = {case.backend for case in cases.values() if self._may_use_inductor(case)}
        return {backend for backend, _ in cases} - in_doubt

    def _may_use_inductor(self, case: Case) -> bool:
        """False only if the backend compiles and runs a tiny model, with these options, without Inductor."""
        options = case.model_dump(
            include={"mode", *(name for name, axis in axes() if axis.affects == "compiler")}
        )
        tiny = Case(suite=USER_SUITE, name=TINY_MODEL.build, device=self._local_device, **options)
        limits = replace(self.limits(self.request.options.settings), timeout_s=TINY_MODEL_TIMEOUT_S)
        folder, memory = Path(tempfile.mkdtemp(dir=self.server.scratch)), limits.worker_memory_bytes
        task = protocol.Measure(tiny, TINY_MODEL, Settings(accuracy=True), folder, folder / "cache", memory)
        with Scheduler(limits, functools.partial(self.start, task), CaseProcess.wait) as scheduler:
            scheduler.submit(folder / "log", self.demand(tiny, 0).with_whole_machine())
            while not (ended := [slot.worker for slot in scheduler.step()]):
                pass
        return ended[0].reached_inductor or ended[0].result.status not in (Status.PASS, Status.FAIL_ACCURACY)

    def prepare(self, todo: list[Planned]) -> None:
        """Import what these cases need, test the hooks into torch, and prepare Inductor's toolchain."""
        used = {item.case.suite for item in todo}
        loaders = {item.entry.loader for item in todo if item.entry.loader and not item.case.source_dir}
        suites = tuple(suite for suite in self.request.suites if suite.name in used)
        devices = {item.case.device for item in todo if self.report.uses_inductor.get(item.case.backend)}
        self.warm_up(devices, protocol.Import(suites, tuple(sorted(loaders))))

    def warm_up(self, devices: set[str], imports: protocol.Import | None = None) -> None:
        """`devices` are those that Inductor compiles for. It starts from what an earlier sweep prepared."""
        server, known_broken, toolchain = self.server, self.broken, self.server.scratch / "toolchain"
        if devices:
            self._say("Preparing Inductor's toolchain, once for the sweep")
        wall, cpu = time.monotonic(), server.cpu_seconds()
        is_first = devices and not server.prepared_devices
        with (
            kept_toolchain(self.environment, toolchain) if is_first else contextlib.nullcontext() as passed,
            disk.suspected(disk.temporary(disk.FOR_TOOLCHAIN)),
            self._building_header(devices, toolchain),
        ):
            if imports:
                server.ask(imports)
                self.imports_s = time.monotonic() - self._began
                wall, cpu = time.monotonic(), server.cpu_seconds()
            for device in sorted(devices) or ["cpu"]:
                task = protocol.WarmUp(device, toolchain if devices else None)
                # In the server itself if it can be, so that every case inherits what it sets up. Any compile
                # initialises a GPU that it can see.
                in_server = self._local_device == "cpu" and not self.report.accelerators
                self.broken |= server.ask(task) if in_server else server.perform(task, "Inductor")
            disk.temporary().require_room()  # a probe that had no room fails silently
        server.prepared_devices |= devices
        if is_first:
            self._unity_passed = passed
            self.toolchain = Cost(wall_s=time.monotonic() - wall, cpu_s=server.cpu_seconds() - cpu)
        if self.broken != known_broken:
            self._say(f"Warning: {loss(self.broken)}.")

    def _building_header(self, devices: set[str], toolchain: Path) -> contextlib.AbstractContextManager[None]:
        """A toolchain that was kept has one already. If that no longer suits, the warm-up builds another."""
        is_needed = "cpu" in devices and not toolchain.exists()
        return (
            self.server.meanwhile(protocol.BuildHeader(toolchain)) if is_needed else contextlib.nullcontext()
        )

    @functools.cached_property
    def unity_objection(self) -> str:
        """Why this torch gets no unity builds, or nothing. The CPU's toolchain must have been prepared."""
        try:
            return str(self.server.perform(protocol.TryUnityBuild(self._unity_passed), "their probe"))
        except UserError as error:
            return str(error).partition("\n")[0].removesuffix(".")

    @functools.cached_property
    def _allows_unity_builds(self) -> bool:
        if self.unity_objection:
            self._say(f"Using the stock build, and not the faster unity builds: {self.unity_objection}.")
        return not self.unity_objection

    def limits(self, settings: Settings) -> Limits:
        cores, memory = self.environment.cores, int(USABLE_MEMORY * machine.free_memory())
        each = settings.memory_limit or memory
        cards = accelerators.card_bytes(self.report.accelerators)
        return Limits(min(settings.jobs or cores, cores), memory, each, settings.timeout, cards, cores)

    def demand(self, case: Case, memory_bytes: int) -> Demand:
        return accelerators.demand_of(case, memory_bytes, self.report.accelerators)

    def pools_builds(self, planned: Planned) -> bool:
        """Most of a tiny kernel's build is the compiler's start, which several cases can share."""
        case, settings = planned.case, self.request.options.settings
        is_alone = settings.jobs or settings.stock_build or settings.coverage or settings.cache == "keep"
        return planned.entry.is_operator and case.device == "cpu" and not is_alone

    def demand_of(self, planned: Planned) -> Demand:
        """Cases that pool their builds spend most of their time waiting for one."""
        demand = self.demand(planned.case, planned.memory_bytes)
        return replace(demand, cores=1 / POOLED_PER_CORE, threads=0) if self.pools_builds(planned) else demand

    def start(
        self, task: protocol.Measure, log: Path, placement: Placement, *other_disks: disk.Disk
    ) -> CaseProcess:
        card = next((each for each in self.report.accelerators if each.device == placement.card), None)
        takes_turns = card and not task.settings.accuracy and not task.case.ddp
        may_batch = task.unity_build and not task.case.ddp and "cpu" in self.server.prepared_devices
        task = replace(
            task,
            unity_build=may_batch and not self._late_error and self._allows_unity_builds,
            broken=self.broken,
            watch_inductor=task.case.backend not in self.report.uses_inductor,
            accelerator=card,
            workers=placement.workers,
            device_lock=self.server.scratch / f"{placement.card}.lock" if takes_turns else None,
        )
        return CaseProcess(task, self.server, log, [disk.temporary(), *other_disks])

    def step(self, scheduler: Scheduler[T, CaseProcess]) -> Iterator[Slot[T, CaseProcess]]:
        """The scheduler's step. A case whose backend turns out to need the toolchain starts again with it."""
        unprepared = set()
        for slot in scheduler.step():
            process = slot.worker
            if process.needs_toolchain:
                unprepared.add(process.task.case.device)
                scheduler.submit(slot.item, slot.demand, first=True)
                continue
            process.require_disk()
            if self._late_error and process.reached_inductor and process.result.status is Status.FAIL_TO_RUN:
                raise self._late_error
            yield slot
        if unprepared := unprepared - self.server.prepared_devices:
            for slot in scheduler.slots:
                slot.set_paused(True)
            try:
                self.warm_up(unprepared)
            except disk.DiskFullError:
                raise
            except UserError as error:  # a backend may use only the parts of Inductor that need no compiler
                self._late_error = error
                self.server.prepared_devices |= unprepared
