"""The device lock, between real processes, with a stand-in for the device."""

import fcntl
import functools
import multiprocessing
import os
import signal
import threading
import time
from unittest import mock

import pytest
import torch
from torch._inductor.runtime import benchmarking

from compilebench.records import protocol
from compilebench.records.case import Case
from compilebench.records.options import Settings
from compilebench.records.suite import Entry
from compilebench.worker import pipeline, supervised
from compilebench.worker.device_lock import DeviceLock
from compilebench.worker.internals import device_use
from compilebench.worker.state.workload import Workload

SOON_S, A_WHILE_S = 20, 0.2


def state(file):
    """How others find the lock."""
    with file.open() as opened:
        for name, mode in (("free", fcntl.LOCK_EX), ("shared", fcntl.LOCK_SH)):
            try:
                fcntl.flock(opened, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            return name
    return "exclusive"


def until(condition):
    deadline = time.monotonic() + SOON_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Worker:
    """A process that does to its lock what it is told, and answers when that is done."""

    def __init__(self, file, folder):
        folder.mkdir()
        self.clock = protocol.PausableClock(folder)
        self._ours, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(target=self._obey, args=(file, theirs))
        self.process.start()

    def _obey(self, file, orders):
        lock, entered = DeviceLock(file, self.clock, lambda: None), []
        while order := orders.recv():
            if order == "share":
                lock.take_turn()
            elif order == "measure":
                entered.append(lock.exclusive())
                entered[-1].__enter__()
            elif order == "finish":
                entered.pop().__exit__(None, None, None)
            else:
                lock.phase_entered(order)
            orders.send(None)

    def does(self, order=None, within=SOON_S):
        if order:
            self._ours.send(order)
        return self._ours.poll(within) and self._ours.recv() is None

    def waits_to(self, order):
        before = self.clock.waited_s
        self._ours.send(order)
        until(lambda: self.clock.waited_s > before)
        return not self.does(within=A_WHILE_S)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "card.lock"


@pytest.fixture
def workers(file, tmp_path):
    started = [Worker(file, tmp_path / name) for name in "abc"]
    yield started
    for worker in started:
        worker.process.kill()
        worker.process.join()


def test_a_measurement_waits_for_those_on_the_device_and_is_not_overtaken(workers):
    running, timed, newcomer = workers
    assert running.does("share")
    assert timed.does("share")
    assert timed.waits_to("measure")
    assert newcomer.waits_to("share")
    assert running.waits_to("share")  # its next phase
    assert timed.does()
    assert timed.does("finish")
    assert running.does()
    assert newcomer.does()


def test_two_that_both_want_the_device_take_turns(workers):
    first, second, _ = workers
    assert first.does("share")
    assert second.does("share")
    assert first.waits_to("measure")
    assert second.waits_to("measure")
    assert first.does()
    assert first.does("finish")
    assert first.does("dynamo")
    assert second.does()


def test_neither_a_compile_nor_a_dead_case_holds_anybody_up(workers):
    compiling, doomed, timed = workers
    assert compiling.does("share")
    assert compiling.does("dynamo")
    assert doomed.does("measure")
    assert timed.waits_to("measure")
    doomed.process.kill()
    assert timed.does()


def test_a_paused_waiter_does_not_hold_up_the_timed_case_and_its_pause_is_no_wait(workers):
    timed, waiter, _ = workers
    assert timed.does("measure")
    assert waiter.waits_to("measure")
    os.kill(waiter.process.pid, signal.SIGSTOP)
    os.waitpid(waiter.process.pid, os.WUNTRACED)
    began, waited, reading = time.monotonic(), waiter.clock.waited_s, waiter.clock()
    assert timed.does("finish")
    assert timed.does("dynamo")
    time.sleep(1)
    waiter.clock.add_pause(time.monotonic() - began)
    os.kill(waiter.process.pid, signal.SIGCONT)
    assert waiter.does()
    assert waiter.clock.waited_s - waited < 0.5
    assert waiter.clock() - reading < 0.5


def test_kernels_are_drained_before_the_lock_is_let_go(file, tmp_path):
    drained = []
    lock = DeviceLock(file, protocol.PausableClock(tmp_path), lambda: drained.append(state(file)))
    lock.take_turn()
    lock.phase_entered("dynamo")
    lock.phase_entered("backend")
    lock.phase_left()
    assert (drained, state(file)) == (["shared"], "free")
    with lock.exclusive(), lock.exclusive():
        lock.phase_entered("build")
        lock.phase_left()
        assert state(file) == "exclusive"
    assert (drained, state(file)) == (["shared", "exclusive"], "free")
    lock.phase_left()
    assert state(file) == "shared"


@pytest.mark.parametrize(("linger_s", "afterwards"), [(0.05, "shared"), (600, "exclusive")])
def test_the_device_is_kept_between_benchmarks_but_not_for_long(file, tmp_path, linger_s, afterwards):
    lock = DeviceLock(file, protocol.PausableClock(tmp_path), lambda: None, linger_s)
    lock.take_turn()
    with lock.exclusive(linger=True):
        pass
    until(lambda: state(file) == afterwards)
    lock.phase_entered("dynamo")
    assert state(file) == "free"


@pytest.fixture
def unhooked():
    """A worker's hooks last as long as its process does."""
    with mock.patch.object(benchmarking, "_gpu_benchmark_lock_context", None, create=True):
        yield
    mock.patch.stopall()


@pytest.mark.parametrize("has_own_hook", [True, False])
def test_inductors_benchmarks_have_the_device_to_themselves(
    file, tmp_path, monkeypatch, unhooked, has_own_hook
):
    benchmarker = benchmarking.TritonBenchmarker()
    benchmarker.triton_do_bench = lambda function, **_: [function()]
    monkeypatch.setattr(benchmarking, "benchmarker", benchmarker)
    if not has_own_hook:
        monkeypatch.delattr(benchmarking, "set_gpu_benchmark_lock_context", raising=False)
    device_use.surround_benchmarks(DeviceLock(file, protocol.PausableClock(tmp_path), lambda: None).exclusive)
    seen = []
    benchmarker.benchmark(lambda: seen.append(state(file)) or 1.0, device="cuda")
    assert (seen, state(file)) == (["exclusive"], "free")


def _run_timed_case(task, file, connection):
    context = supervised.SupervisedContext(task, connection, None)

    def backend(graph, _):
        context.send(("compiling", state(file)))
        return lambda *inputs: context.send(("running", state(file))) or graph(*inputs)

    context.enter(protocol.LOADING_BACKEND.name)
    torch.set_num_threads(1)
    build = functools.partial(Workload.drawn, torch.nn.Linear(4, 4), lambda: {"input": torch.randn(2, 4)}, 2)
    options = pipeline.MeasureOptions(speed=True, fewest_pairs=3, compile_time=True)
    context.note_short_of_device_memory()
    context.send(("rate", context.float64_flops))
    context.send(protocol.Finished(pipeline.run_case(task.case, build, backend, options, context)))


def test_a_timed_case_holds_the_lock_as_each_of_its_phases_needs(file, tmp_path, unhooked, monkeypatch):
    monkeypatch.setattr(supervised.openmp, "NoSpin", mock.Mock())
    case, card = Case(suite="user", name="m", backend="eager"), protocol.Accelerator("cuda:0", "a", 1, 5.0)
    task = protocol.Measure(
        case, Entry(), Settings(), tmp_path, tmp_path, 2**40, accelerator=card, device_lock=file
    )
    ours, theirs = multiprocessing.Pipe()
    threads, seen = torch.get_num_threads(), []

    def supervise():
        while not isinstance(message := ours.recv(), protocol.Finished):
            if message == protocol.Quiet(wanted=True):
                seen.append(("asking for quiet", state(file)))
                ours.send(None)
            else:
                seen.append(message)
        seen.append(message.result.status)

    supervisor = threading.Thread(target=supervise, daemon=True)
    supervisor.start()
    _run_timed_case(task, file, theirs)
    supervisor.join()
    torch.set_num_threads(threads)
    assert seen[-1] == "pass"
    assert {each for each in seen if isinstance(each, tuple)} == {
        ("rate", 5.0),
        ("compiling", "free"),
        ("running", "shared"),
        ("asking for quiet", "exclusive"),
        ("running", "exclusive"),
    }
    assert protocol.Notice.SHORT_OF_DEVICE_MEMORY in seen
    assert state(file) == "shared"
