"""The scheduler, with workers that only pretend and a clock that moves one second a step."""

from dataclasses import dataclass, field

import pytest

from compilebench.sweep.scheduler import WHOLE_MACHINE, Demand, Limits, Scheduler

GPU0, GPU1 = (Demand(devices=frozenset({name})) for name in ("cuda:0", "cuda:1"))


@dataclass
class Script:
    """A worker needs `seconds` of running, and is timed during the seconds in `timed`."""

    name: str
    seconds: int = 2
    demand: Demand = field(default_factory=Demand)
    memory: int = 0
    timed: range = range(0)


class FakeWorker:
    def __init__(self, script):
        self.script, self.done, self.status = script, 0, "pass"
        self.is_paused = self.has_machine = False
        self.ending = None

    @property
    def wants_quiet(self):
        return self.done in self.script.timed

    def run_for_a_second(self):
        assert not self.is_paused
        assert self.has_machine or not self.wants_quiet
        self.done += 1

    def poll(self, alone):
        self.was_alone = alone

    def memory_bytes(self, find_children):
        return self.script.memory

    def is_over(self):
        return self.done >= self.script.seconds or self.status != "pass"

    def grant_quiet(self):
        self.has_machine = True

    def pause(self):
        self.is_paused = True

    def resume(self):
        self.is_paused = False

    def stop(self, status, why):
        self.status = f"{status}: {why}"

    def end(self, active_s):
        self.ending = "ended"

    def abandon(self):
        self.ending = "abandoned"


class Machine:
    """`timeline` has the names of the workers that ran in each second."""

    def __init__(self, *scripts, cores=2, memory=100, each=100, timeout=100, step_s=1):
        self.now, self.step_s, self.timeline, self.workers = 0, step_s, [], []
        limits = Limits(cores, memory, each, timeout)
        self.scheduler = Scheduler(limits, self.start, self.wait, lambda: self.now)
        for script in scripts:
            self.scheduler.submit(script, script.demand)

    def start(self, script):
        self.workers.append(FakeWorker(script))
        return self.workers[-1]

    def wait(self, workers):
        assert workers == [worker for worker in self.workers if not worker.ending and not worker.is_paused]
        self.now += self.step_s
        self.timeline.append("".join(worker.script.name for worker in workers))
        for worker in workers:
            worker.run_for_a_second()

    def run(self):
        """The status and the charged seconds of each worker, in the order in which they ended."""
        ended = []
        while self.scheduler.is_busy:
            ended += [(slot.item.name, slot.worker.status, slot.active_s) for slot in self.scheduler.step()]
        return ended


@pytest.mark.parametrize(
    ("scripts", "timeline"),
    [
        pytest.param([Script("a", 3), Script("b", 1), Script("c"), Script("d", 1)], "ab ac ac d", id="cores"),
        pytest.param(
            [Script("a", 2, GPU0), Script("b", 1, GPU0), Script("c", 1, GPU1)], "ac a b", id="devices"
        ),
        pytest.param(
            [Script("a", 2, Demand(1, 60)), Script("b", 1, Demand(1, 60)), Script("c", 1, Demand(1, 40))],
            "ac a b",
            id="expected memory",
        ),
        pytest.param(
            [Script("a", memory=90), Script("b", 1), Script("c", 1, Demand(1, 20))],
            "ab a c",
            id="used memory",
        ),
        pytest.param([Script("a", 1, Demand(1, 999)), Script("b", 1)], "a b", id="more than there is"),
        pytest.param(
            [Script("a", 2, WHOLE_MACHINE), Script("b", 1), Script("c", 1)], "a a bc", id="alone first"
        ),
        pytest.param(
            [Script("a"), Script("b", 1, WHOLE_MACHINE), Script("c", 1)], "ac a b", id="alone later"
        ),
    ],
)
def test_workers_start_in_order_as_soon_as_they_fit(scripts, timeline):
    machine = Machine(*scripts)
    assert sorted(machine.run()) == [(script.name, "pass", script.seconds) for script in scripts]
    assert machine.timeline == timeline.split()


def test_an_item_can_go_to_the_front_of_the_queue():
    machine = Machine(Script("a", 1), cores=1)
    machine.scheduler.submit(Script("b", 1), Demand(), first=True)
    assert [name for name, _, _ in machine.run()] == ["b", "a"]


def test_timed_workers_take_turns_alone_and_nothing_starts_meanwhile():
    timed = (Script(name, 4, timed=range(1, 3)) for name in "ab")
    machine = Machine(*timed, Script("c", 1), Script("d", 1), cores=3)
    machine.run()
    assert machine.timeline == ["abc", "a", "a", "b", "b", "abd"]


def test_a_timed_worker_that_dies_gives_the_machine_back():
    machine = Machine(Script("a", 2, timed=range(1, 9)), Script("b", 3))
    machine.run()
    assert machine.timeline == ["ab", "a", "b", "b"]
    assert machine.workers[1].was_alone


def test_a_pause_counts_toward_no_timeout():
    machine = Machine(Script("a", 5, timed=range(1, 5)), Script("b", 5), Script("c", 99), cores=3, timeout=5)
    assert machine.run() == [
        ("a", "pass", 5),
        ("b", "pass", 5),
        ("c", "timeout: it ran past the timeout of 5 s", 6),
    ]
    assert machine.now == 10


def test_a_suspended_scheduler_does_not_charge_its_workers():
    assert Machine(Script("a"), timeout=5, step_s=3600).run()[0][1] == "pass"


def test_a_worker_over_its_memory_limit_is_stopped_and_not_requeued():
    machine = Machine(Script("a", memory=3 * 2**30), Script("b"), memory=2**31, each=2**31)
    assert machine.run() == [("a", "OOM: it went over the memory limit of 2.0 GiB", 1), ("b", "pass", 2)]


def test_under_memory_pressure_the_largest_runs_again_later_and_alone():
    machine = Machine(Script("a", memory=70), Script("b", 3, memory=50), Script("c", 1))
    assert machine.run() == [("c", "pass", 1), ("b", "pass", 3), ("a", "pass", 2)]
    assert machine.timeline == ["ab", "bc", "b", "a", "a"]
    assert {worker.ending for worker in machine.workers} == {"ended"}


def test_a_worker_that_has_finished_is_not_requeued_under_pressure():
    machine = Machine(Script("a", 1, memory=70), Script("b", memory=50))
    machine.run()
    assert machine.timeline == ["ab", "b"]


@pytest.mark.parametrize(("is_cancelled", "ending"), [(True, "ended"), (False, "abandoned")])
def test_no_worker_outlives_the_scheduler(is_cancelled, ending):
    machine = Machine(*map(Script, "abc"))
    with machine.scheduler as scheduler:
        assert not list(scheduler.step())
        if is_cancelled:
            scheduler.cancel()
            assert not scheduler.is_busy
    assert [worker.ending for worker in machine.workers] == [ending] * 2
