"""Runs workers side by side within a machine's cores, memory and devices.

While a worker is timed, those that could disturb it are paused: the others on its card, and all the others if
either is on the CPU. Pauses count toward no timeout. The scheduler knows nothing of what a worker does.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Generic, Protocol, Self, TypeVar

from compilebench.records.result import Status
from compilebench.sweep.resources import Demand, Limits, Placement, conflict

LOOK_AHEAD = 100  # queued items, for one that fits beside those that are running
LONGEST_STEP_S = 2.0  # a longer gap means that this process itself was suspended
FEWEST_MODELS = 2  # may run on the CPU at once, however many threads they have


class Worker(Protocol):
    wants_quiet: bool  # it waits to be timed, or is being timed
    awaits_quiet: bool  # its last request to be timed has not been granted
    is_short_of_card_memory: bool

    @property
    def runs_model(self) -> bool: ...
    @property
    def waited_s(self) -> float: ...
    def poll(self, alone: bool) -> None: ...
    def memory_bytes(self, find_children: bool) -> int: ...
    def unshared_bytes(self, exactly: bool) -> int: ...
    def is_over(self) -> bool: ...
    def grant_quiet(self) -> None: ...
    def pause(self) -> None: ...
    def resume(self) -> None: ...
    def stop(self, status: Status, why: str) -> None: ...
    def end(self, active_s: float) -> None: ...
    def abandon(self) -> None: ...


T = TypeVar("T")
W = TypeVar("W", bound=Worker)


@dataclass(eq=False)
class Slot(Generic[T, W]):
    """A running worker, with the share of the machine that it holds."""

    item: T
    demand: Demand
    worker: W
    card: str | None = None
    active_s: float = 0.0  # without its pauses, and its waits for the card or for a core
    waited_s: float = 0.0
    memory_bytes: int = 0
    unshared_bytes: int = 0
    is_paused: bool = False
    has_threads: bool = False  # it is its turn to run its model on the CPU
    is_cramped: bool = False  # it has had company on its card, or another card has more room

    def charge(self, seconds: float) -> None:
        before, self.waited_s = self.waited_s, self.worker.waited_s
        self.active_s += max(0.0, seconds - max(0.0, self.waited_s - before))

    def set_paused(self, wanted: bool) -> None:
        """The scheduler's next step resumes it, unless it has a reason of its own not to."""
        if wanted != self.is_paused:
            (self.worker.pause if wanted else self.worker.resume)()
            self.is_paused = wanted


class Scheduler(Generic[T, W]):
    """Use it in a `with` block, which kills whatever is still running at its end."""

    def __init__(
        self,
        limits: Limits,
        start: Callable[[T, Placement], W],
        wait: Callable[[Sequence[W]], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`start` is called each time that an item gets a slot. `wait` gives workers a moment to speak."""
        self.slots: list[Slot[T, W]] = []
        self.timed: list[Slot[T, W]] = []
        self._queue: deque[tuple[T, Demand]] = deque()
        self._limits = limits
        self._start = start
        self._wait = wait
        self._clock = clock

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for slot in self.slots:
            slot.worker.abandon()

    @property
    def is_busy(self) -> bool:
        return bool(self._queue or self.slots)

    @property
    def has_room(self) -> bool:
        """Whether a core is free, with nothing queued for it."""
        return not self._queue and sum(slot.demand.cores for slot in self.slots) < self._limits.cores

    @property
    def is_only_timing(self) -> bool:
        return bool(self.timed) and all(slot.is_paused or slot in self.timed for slot in self.slots)

    def submit(self, item: T, demand: Demand, first: bool = False) -> None:
        (self._queue.appendleft if first else self._queue.append)((item, demand))

    def step(self) -> Iterator[Slot[T, W]]:
        """Start what fits, wait a moment, enforce the limits, and yield each slot whose worker has ended."""
        self._take_turns()
        self._start_what_fits()
        # A paused worker may have been stopped in the middle of a message, so it is not listened to.
        active, began = [slot for slot in self.slots if not slot.is_paused], self._clock()
        self._wait([slot.worker for slot in active])
        elapsed = min(self._clock() - began, LONGEST_STEP_S)
        for slot in active:
            slot.charge(elapsed * min(1.0, self._limits.cores / len(active)))
            slot.worker.poll(alone=len(active) == 1)
            self._enforce_limits(slot)
        self._relieve_memory_pressure()
        for slot in list(self.slots):
            if slot.worker.is_over() or self._needs_whole_card(slot):
                self._release(slot)
                if self._needs_whole_card(slot):  # its last messages are read as it is released
                    self.submit(slot.item, slot.demand.with_whole_card(), first=True)
                else:
                    yield slot
            elif slot.worker.is_short_of_card_memory:  # company from now on would cost it its result
                slot.demand = slot.demand.with_whole_card()

    def cancel(self) -> None:
        """End the running workers in an orderly way, and forget the queue."""
        self._queue.clear()
        while self.slots:
            self._release(self.slots[0])

    def _take_turns(self) -> None:
        """Decide who is timed, pause whoever must wait, and only then tell the timed ones to begin."""
        self.timed = [slot for slot in self.timed if slot.worker.wants_quiet and not slot.worker.awaits_quiet]
        ahead, granted = list(self.timed), []
        for slot in self.slots:
            if slot.worker.awaits_quiet:
                if not any(conflict(slot.card, other.card) for other in ahead):
                    granted.append(slot)
                ahead.append(slot)
        self.timed += granted
        without_threads = self._share_threads()
        for slot in self.slots:
            disturbs = any(conflict(slot.card, other.card) for other in self.timed)
            must_wait = disturbs or slot.worker.awaits_quiet or slot in without_threads
            slot.set_paused(must_wait and slot not in self.timed)
        for slot in granted:
            slot.worker.grant_quiet()

    def _share_threads(self) -> list[Slot[T, W]]:
        """Returns the workers whose models must wait for cores. One that has its turn keeps it."""
        for slot in self.slots:
            slot.has_threads &= slot.worker.runs_model
        wanting = [slot for slot in self.slots if slot.demand.threads and slot.worker.runs_model]
        for slot in wanting:
            taken = [other.demand.threads for other in wanting if other.has_threads]
            fits = sum(taken) + slot.demand.threads <= self._limits.threads
            slot.has_threads |= fits or len(taken) < FEWEST_MODELS
        return [slot for slot in wanting if not slot.has_threads]

    def _start_what_fits(self) -> None:
        while sum(slot.demand.cores for slot in self.slots) < self._limits.cores:
            if not (found := self._next_to_start()):
                return
            place, card = found
            item, demand = self._queue[place]
            expected = min(self._limits.cores, len(self.slots) + len(self._queue))
            del self._queue[place]
            placement = Placement(card, 1 if demand.cores >= self._limits.cores else expected)
            slot = Slot(item, demand, self._start(item, placement), card)
            if card:
                company = [other for other in self.slots if other.card == card]
                slot.is_cramped = bool(company) or card not in self._limits.roomiest(demand)
                for other in company:
                    other.is_cramped = True
            self.slots.append(slot)

    def _next_to_start(self) -> tuple[int, str | None] | None:
        """The first queued item that fits, by its place in the queue, and the least loaded card for it."""
        limits = self._limits
        quiet = [slot.card for slot in self.slots if slot.worker.wants_quiet]
        load = {card: [slot.demand for slot in self.slots if slot.card == card] for card in limits.card_bytes}
        reserved: set[str] = set()  # left to empty, for items that need the whole of a card
        for place, (_, demand) in enumerate(islice(self._queue, LOOK_AHEAD)):
            if not demand.cards:
                if not quiet and self._fits(demand):
                    return place, None
                continue
            cards = [card for card in limits.suitable(demand) if card not in reserved]
            cards.sort(key=lambda card: (len(load[card]), sum(each.card_bytes for each in load[card])))
            for card in cards if self._fits(demand) else ():
                is_timed = any(conflict(card, other) for other in quiet)
                if not is_timed and limits.card_has_room(card, demand, load[card]):
                    return place, card
            if cards and demand.card_bytes >= limits.card_bytes[cards[0]]:
                reserved.add(cards[0])
        return None

    def _fits(self, demand: Demand) -> bool:
        cores = demand.cores + sum(slot.demand.cores for slot in self.slots)
        taken = sum(max(slot.unshared_bytes, slot.demand.memory_bytes) for slot in self.slots)
        return not self.slots or (
            cores <= self._limits.cores and demand.memory_bytes + taken <= self._limits.memory_bytes
        )

    def _needs_whole_card(self, slot: Slot[T, W]) -> bool:
        return slot.is_cramped and slot.worker.is_short_of_card_memory

    def _enforce_limits(self, slot: Slot[T, W]) -> None:
        limit, timeout = self._limits.worker_memory_bytes, self._limits.timeout_s
        slot.memory_bytes = slot.worker.memory_bytes(find_children=slot not in self.timed)
        slot.unshared_bytes = slot.worker.unshared_bytes(exactly=False)
        if slot.memory_bytes > limit:
            slot.worker.stop(Status.OOM, f"it went over the memory limit of {limit / 2**30:.1f} GiB")
        elif slot.active_s > timeout:
            slot.worker.stop(Status.TIMEOUT, f"it ran past the timeout of {timeout:g} s")

    def _relieve_memory_pressure(self) -> None:
        """If workers that each keep to their limit fill the machine, the largest runs again later, alone."""
        if not self._is_overfull():
            return
        for slot in self.slots:
            slot.unshared_bytes = slot.worker.unshared_bytes(exactly=True)
        if self._is_overfull():
            largest = max(self.slots, key=lambda slot: slot.unshared_bytes)
            if largest.memory_bytes <= self._limits.worker_memory_bytes and not largest.worker.is_over():
                self._release(largest)
                self.submit(largest.item, largest.demand.with_whole_machine())

    def _is_overfull(self) -> bool:
        taken = sum(slot.unshared_bytes for slot in self.slots)
        return len(self.slots) > 1 and taken > self._limits.memory_bytes

    def _release(self, slot: Slot[T, W]) -> None:
        self.slots.remove(slot)
        if slot in self.timed:
            self.timed.remove(slot)
        slot.worker.end(slot.active_s)
