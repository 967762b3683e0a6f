"""How cases share a machine's cards, cores and memory, without any card."""

import os
import subprocess
import sys
from dataclasses import replace
from multiprocessing import Pipe
from pathlib import Path

import psutil
import pytest
import torch
from conftest import until
from test_scheduler import Machine, Script

from compilebench.records import protocol
from compilebench.records.case import Case
from compilebench.records.options import Options, Settings
from compilebench.records.protocol import Accelerator
from compilebench.records.result import Result
from compilebench.records.suite import Entry
from compilebench.sweep import accelerators
from compilebench.sweep.case_process import CaseProcess
from compilebench.sweep.family_memory import FamilyMemory
from compilebench.sweep.request import Request
from compilebench.sweep.resources import Limits, Placement
from compilebench.sweep.session import Session
from compilebench.worker import setup

GB = 10**9
CARDS = tuple(Accelerator(f"cuda:{index}", name, 24 * GB) for index, name in enumerate("ABA"))


def case_on(device, **options):
    return Case(suite="s", name="m", device=device, **options)


def task_on(device, folder=Path(), threads=16, ddp=None, **given):
    case = case_on(device, threads=threads, ddp=ddp)
    return protocol.Measure(case, Entry(), Settings(), folder, folder, 100 * GB, **given)


class FakeServer:
    """Its task is a process that sleeps, and the test speaks for it through `worker`."""

    def __init__(self, scratch):
        self.scratch, self.prepared_devices, self.in_server, self.forked = scratch, set(), [], []
        self.process = subprocess.Popen(["sleep", "60"], start_new_session=True)

    def fork(self, task, log):
        log.touch()
        ours, self.worker = Pipe()
        return self.process.pid, ours

    def end(self, pid):
        self.process.kill()
        return self.process.wait()

    def ask(self, task):
        self.in_server.append(task)
        return frozenset()

    def perform(self, task, what):
        if isinstance(task, protocol.EnvironmentQuery):
            return self.report
        self.forked.append(task)
        return frozenset()

    def cpu_seconds(self):
        return 0.0


@pytest.fixture
def server(tmp_path):
    server = FakeServer(tmp_path)
    yield server
    server.end(0)


def session_with(server, cards, device="cuda"):
    environment = protocol.Environment.model_construct(device=device, cores=16)
    server.report = protocol.EnvironmentReport(environment, {}, {}, accelerators=cards)
    return Session(Request(Options(), ".", (), [], {}, ()), server, print, "")


@pytest.mark.parametrize(
    ("device", "cards"), [("cuda", ("cuda:0", "cuda:2")), ("cuda:1", ("cuda:1",)), ("cpu", ())]
)
def test_a_device_without_an_index_means_every_card_like_the_first(device, cards):
    demand = accelerators.demand_of(case_on(device), 2 * GB, CARDS)
    assert (demand.cards, demand.card_bytes, demand.cores) == (cards, 3 * GB if cards else 0, 1)


@pytest.mark.parametrize(
    ("case", "at_once"),
    [(case_on("cpu"), 16), (case_on("cuda"), 12), (case_on("cuda:1"), 6), (case_on("cuda", ddp=2), 1)],
)
def test_the_dry_run_counts_slots_by_the_scarcest_resource(case, at_once):
    limits = Limits(16, 100 * GB, 100 * GB, 1, accelerators.card_bytes(CARDS))
    assert 1 / limits.share(accelerators.demand_of(case, 3 * GB, CARDS)) == pytest.approx(at_once)


def test_a_case_is_told_its_card_and_only_a_timed_one_takes_its_lock(server, tmp_path):
    session, timed = session_with(server, CARDS), task_on("cuda", tmp_path)

    def started(task, card):
        process = session.start(task, tmp_path / "log", Placement(card, 7))
        process._relay.finish()
        return process.task

    first, again, other = (started(timed, card) for card in ("cuda:0", "cuda:0", "cuda:2"))
    assert (other.accelerator, other.workers, other.case) == (CARDS[2], 7, timed.case)
    assert first.device_lock == again.device_lock != other.device_lock
    assert not started(replace(timed, settings=Settings(accuracy=True)), "cuda:0").device_lock
    assert not started(task_on("cpu", tmp_path), None).device_lock


@pytest.mark.parametrize("cards", [(), CARDS])
def test_the_server_warms_up_in_itself_only_if_it_sees_no_card(cards, server):
    session_with(server, cards, device="cpu").warm_up(set())
    assert (server.forked if cards else server.in_server)[-1] == protocol.WarmUp("cpu", None)


@pytest.fixture
def process(server, tmp_path):
    process = CaseProcess(task_on("cuda", tmp_path, accelerator=CARDS[0]), server, tmp_path / "log", [])
    yield process
    process.abandon()


def test_a_second_request_to_be_timed_is_seen_though_it_follows_the_first_at_once(process, server):
    server.worker.send(protocol.Quiet(True))
    process.poll(alone=True)
    process.grant_quiet()
    assert process.wants_quiet and not process.awaits_quiet
    server.worker.send(protocol.Quiet(False))
    server.worker.send(protocol.Quiet(True))
    process.poll(alone=True)
    assert process.awaits_quiet


def test_a_shortage_in_a_cases_last_messages_is_seen(process, server):
    server.worker.send(protocol.Notice.SHORT_OF_DEVICE_MEMORY)
    server.worker.send(protocol.Finished(Result(case=process.task.case, status="OOM")))
    process.end(1.0)
    assert process.is_short_of_card_memory


def test_a_case_that_compiles_or_only_waits_needs_no_turn_at_the_cores(process, server):
    for phase, runs_model in ((protocol.COMPILING, False), (protocol.Phase("checking"), True)):
        server.worker.send(phase)
        process.poll(alone=True)
        assert process.runs_model == runs_model
    until(lambda: process.poll(alone=True) or not process.runs_model)


FORKS = """
import mmap, os, sys
library = mmap.mmap(os.open(sys.argv[1], os.O_RDONLY), 0, prot=mmap.PROT_READ)
own = b"x" * len(library)
any(os.fork() == 0 for _ in range(3))
library.find(b"y")
os.write(1, b".")
sys.stdin.read()
"""


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux tells which pages are shared")
def test_libraries_and_forked_pages_do_not_fill_the_machine(tmp_path):
    size = 50 * 10**6
    (library := tmp_path / "library").write_bytes(b"x" * size)
    command = [sys.executable, "-c", FORKS, library]
    with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as family:
        family.stdout.read(4)
        memory = FamilyMemory(family, limit=100 * GB)
        assert memory.resident_bytes(find_children=True) > 8 * size
        assert size < memory.unshared_bytes(exactly=True) < 3 * size < memory.unshared_bytes(False) < 6 * size


@pytest.mark.parametrize(
    ("before", "is_rocm", "after"),
    [
        ({}, False, {"CUDA_VISIBLE_DEVICES": "2"}),
        ({"CUDA_VISIBLE_DEVICES": "7,GPU-a, GPU-b"}, False, {"CUDA_VISIBLE_DEVICES": "GPU-b"}),
        ({"HIP_VISIBLE_DEVICES": "3,4,5"}, True, {"HIP_VISIBLE_DEVICES": "5", "CUDA_VISIBLE_DEVICES": "5"}),
    ],
)
def test_a_worker_sees_only_its_own_card(before, is_rocm, after, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(before))
    monkeypatch.setattr(torch.version, "hip", "6" if is_rocm else None)
    assert setup.take_card(task_on("cuda", accelerator=CARDS[2])).accelerator.device == "cuda:0"
    assert os.environ == after


def test_no_card_is_hidden_from_ranks_from_a_named_card_or_on_another_kind(monkeypatch):
    chosen = []
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(torch.accelerator, "set_device_index", chosen.append)
    setup.take_card(task_on("cuda", ddp=2, accelerator=CARDS[0]))
    setup.take_card(task_on("cuda:1", accelerator=CARDS[1]))
    setup.take_card(task_on("xpu", accelerator=Accelerator("xpu:3", "X")))
    assert (os.environ, chosen) == ({}, [3])


@pytest.mark.parametrize(
    ("device", "cores", "threads", "workers", "compiling", "running"),
    [
        ("cpu", 2, 2, 2, 2, 2),
        ("cpu", 16, 16, 16, 2, 16),
        ("cpu", 16, 16, 1, 16, 16),
        ("cuda", 16, 16, 16, 1, 2),
        ("cuda", 16, 16, 4, 8, 4),
        ("cuda", 16, 16, 1, 16, 16),
        ("cuda", 16, 8, 16, 1, 8),
    ],
)
def test_a_worker_keeps_to_its_share_of_the_cores(device, cores, threads, workers, compiling, running):
    task = task_on(device, threads=threads, workers=workers)
    assert (setup.compile_threads(task, cores), setup.host_threads(task, cores)) == (compiling, running)


def test_a_model_is_built_on_its_own_threads_however_many_cases_run(monkeypatch):
    threads = []
    monkeypatch.setattr(setup.machine, "cores", lambda: 16)
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    monkeypatch.setattr(setup.loading, "load", lambda *_: threads[-1])
    assert (setup.builder(task_on("cuda", workers=16), None)(), threads[-1]) == (16, 2)


def simulated_seconds(gpus, is_timed, jobs):
    """Of 96 cases that load for 3 s, run eagerly for 2, compile for 10 to 40, check for 1 and time for 2."""
    cards = [Accelerator(f"cuda:{index}", "A", 80 * GB) for index in range(gpus)]
    demand = accelerators.demand_of(case_on("cuda"), 3 * GB, cards)
    scripts = []
    for compile_s in sorted(10 + 30 * number // 95 for number in range(96))[::-1]:
        checked = 3 + 2 + compile_s + 1
        timed = range(checked, checked + 2 * is_timed)
        scripts.append(Script("a", timed.stop, demand, 3 * GB, timed))
    machine = Machine(
        *scripts, cores=jobs, memory=115 * GB, each=115 * GB, cards=accelerators.card_bytes(cards)
    )
    assert len(machine.run()) == len(machine.workers) == len(scripts)
    return machine.now


@pytest.mark.parametrize(
    ("gpus", "is_timed", "gain"), [(1, False, 14), (1, True, 7), (8, False, 14), (8, True, 13)]
)
def test_sixteen_cores_finish_many_times_sooner_than_one_case_at_a_time(gpus, is_timed, gain):
    in_turn, together = (simulated_seconds(gpus, is_timed, jobs) for jobs in (1, 16))
    print(f"{gpus} GPUs, timed {is_timed}: {together} s against {in_turn} s, {in_turn / together:.1f}x")
    assert in_turn / together >= gain
