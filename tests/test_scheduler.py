"""The scheduler, with workers that only pretend and a clock that moves one second a step."""

from dataclasses import dataclass, field

import pytest

from compilebench.sweep.resources import WHOLE_MACHINE, Demand, Limits
from compilebench.sweep.scheduler import Scheduler

CARDS = {"cuda:0": 100, "cuda:1": 100}
GPU0, GPU1 = (Demand(cards=(name,), card_bytes=40) for name in CARDS)
ANY_GPU = Demand(cards=tuple(CARDS), card_bytes=40)


@dataclass
class Script:
    """A worker needs `seconds` of running, and is timed during the seconds in `timed`."""

    name: str
    seconds: int = 2
    demand: Demand = field(default_factory=Demand)
    memory: int = 0
    timed: range = range(0)
    shared: int = 0  # of its memory, with other workers
    asks_again: int = -1  # the second at which it ends one timing and at once asks for another
    in_model: range = range(0)
    waiting: range = range(0)  # for its card's lock
    short_from: int = 999  # the second from which it has been short of memory on its card


class FakeWorker:
    def __init__(self, script, placement):
        self.script, self.placement, self.done, self.status = script, placement, 0, "pass"
        self.is_paused = self.has_machine = False
        self.grants = self.waited_s = 0
        self.ending = None

    @property
    def wants_quiet(self):
        return self.done in self.script.timed

    @property
    def awaits_quiet(self):
        return self.wants_quiet and not self.has_machine

    @property
    def runs_model(self):
        return self.done in self.script.in_model

    @property
    def is_short_of_card_memory(self):
        return self.done >= self.script.short_from

    def run_for_a_second(self):
        assert not self.is_paused
        assert self.has_machine or not self.wants_quiet
        self.waited_s += self.done in self.script.waiting
        self.done += 1
        self.has_machine &= self.done != self.script.asks_again

    def poll(self, alone):
        self.was_alone = alone

    def memory_bytes(self, find_children):
        return self.script.memory

    def unshared_bytes(self, exactly):
        return self.script.memory - exactly * self.script.shared

    def is_over(self):
        return self.done >= self.script.seconds or self.status != "pass"

    def grant_quiet(self):
        assert self.awaits_quiet
        self.has_machine = True
        self.grants += 1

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

    def __init__(self, *scripts, cores=2, memory=100, each=100, timeout=100, step_s=1, cards=CARDS):
        self.now, self.step_s, self.timeline, self.workers = 0, step_s, [], []
        limits = Limits(cores, memory, each, timeout, cards, threads=cores)
        self.scheduler = Scheduler(limits, self.start, self.wait, lambda: self.now)
        for script in scripts:
            self.scheduler.submit(script, script.demand)

    def start(self, script, placement):
        self.workers.append(FakeWorker(script, placement))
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


def on_cards(machine):
    return [(worker.script.name, worker.placement.card) for worker in machine.workers]


def test_workers_share_a_card_within_its_memory():
    machine = Machine(*(Script(name, 1, GPU0) for name in "abc"), Script("d", 1, GPU1), cores=8)
    machine.run()
    assert machine.timeline == ["abd", "c"]


def test_the_least_loaded_card_comes_first():
    machine = Machine(Script("a", 2, GPU0), *(Script(name, 1, ANY_GPU) for name in "bcde"), cores=8)
    machine.run()
    assert on_cards(machine) == [
        (name, f"cuda:{index}") for name, index in zip("abcde", "01011", strict=True)
    ]


def test_a_card_that_another_program_has_filled_is_left_alone():
    machine = Machine(*(Script(name, 1, ANY_GPU) for name in "abc"), cards={"cuda:0": 5, "cuda:1": 100})
    machine.run()
    assert {card for _, card in on_cards(machine)} == {"cuda:1"}


def test_a_worker_is_told_how_many_will_share_the_cores():
    machine = Machine(Script("a", 1, WHOLE_MACHINE), *(Script(name, 1) for name in "bcdef"), cores=3)
    machine.run()
    assert [worker.placement.workers for worker in machine.workers] == [1, 3, 3, 3, 2, 2]


def test_timing_pauses_only_its_own_card_and_the_cpu():
    timed = Script("a", 4, GPU0, timed=range(1, 3))
    machine = Machine(timed, Script("b", 2, GPU0), Script("c", 4, GPU1), Script("d", 2), cores=4)
    machine.run()
    assert machine.timeline == ["abcd", "ac", "ac", "abcd"]


def test_cards_are_timed_at_once_but_the_cpu_is_timed_alone():
    places = {"a": GPU0, "b": GPU1, "c": Demand()}
    machine = Machine(*(Script(name, 3, places[name], timed=range(1, 2)) for name in places), cores=3)
    machine.run()
    assert machine.timeline == ["abc", "ab", "c", "abc"]


def test_nothing_starts_on_a_card_that_is_being_timed():
    timed = Script("a", 3, GPU0, timed=range(1, 3))
    machine = Machine(
        timed, Script("b", 1, GPU1), Script("c", 1, GPU0), Script("d", 1), Script("e", 2, ANY_GPU)
    )
    machine.run()
    assert machine.timeline == ["ab", "ae", "ae", "cd"]
    assert ("e", "cuda:1") in on_cards(machine)


def test_each_request_to_be_timed_is_granted_once():
    machine = Machine(Script("a", 6, timed=range(1, 5), asks_again=3))
    machine.run()
    assert machine.workers[0].grants == 2


def test_waiting_for_the_card_counts_toward_no_timeout():
    assert Machine(Script("a", 10, GPU0, waiting=range(1, 8)), timeout=4).run() == [("a", "pass", 3)]


def test_a_worker_that_ran_short_in_company_runs_again_with_the_card_to_itself_and_does_not_starve():
    short, later = Script("a", 2, GPU0, short_from=1), (Script(name, 1, GPU0) for name in "cd")
    machine = Machine(short, Script("b", 3, GPU0), *later, Script("e", 2, GPU1))
    assert [name for name, _, _ in machine.run()] == list("beacd")
    assert machine.timeline == ["ab", "be", "be", "a", "a", "cd"]


def test_company_that_has_left_still_counts():
    machine = Machine(Script("a", 3, GPU0, short_from=3), Script("b", 1, GPU0))
    assert [name for name, _, _ in machine.run()] == ["b", "a"]
    assert machine.timeline == ["ab", "a", "a", "a", "a", "a"]


def test_a_worker_that_ran_short_alone_keeps_its_result_and_gets_no_company():
    machine = Machine(Script("a", 3, GPU0, short_from=1), Script("b", 1), Script("c", 1, GPU0))
    machine.run()
    assert machine.timeline == ["ab", "a", "a", "c"]


def test_a_worker_that_ran_short_on_a_partly_taken_card_runs_again_on_a_free_one():
    machine = Machine(Script("a", 1, ANY_GPU, short_from=1), cards={"cuda:0": 50, "cuda:1": 100})
    assert len(machine.run()) == 1
    assert on_cards(machine) == [("a", "cuda:0"), ("a", "cuda:1")]


def test_a_worker_keeps_its_card_when_it_is_requeued_for_the_hosts_memory():
    machine = Machine(Script("a", 2, GPU1, memory=70), Script("b", 2, GPU0, memory=50))
    machine.run()
    assert on_cards(machine) == [("a", "cuda:1"), ("b", "cuda:0"), ("a", "cuda:1")]


def test_shared_pages_are_counted_once_before_anyone_is_requeued():
    machine = Machine(*(Script(name, memory=70, shared=30) for name in "ab"))
    machine.run()
    assert machine.timeline == ["ab", "ab"]


@pytest.mark.parametrize(
    ("cores", "threads", "timeline"),
    [
        (2, 2, "ab ab ab ab cd cd cd cd"),
        (16, 16, "abcd ab ab abcd cd cd"),
        (16, 5, "abcd abc abc abcd d d"),
        (16, 4, "abcd abcd abcd abcd"),
    ],
)
def test_models_take_turns_at_the_cores_while_compiles_overlap(cores, threads, timeline):
    scripts = [Script(name, 4, Demand(threads=threads), in_model=range(1, 3)) for name in "abcd"]
    machine = Machine(*scripts, cores=cores)
    assert {seconds for _, _, seconds in machine.run()} == {4}
    assert machine.timeline == timeline.split()
