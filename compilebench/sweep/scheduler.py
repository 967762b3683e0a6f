"""Runs workers side by side within a machine's cores, memory and devices.

A worker that is to be timed gets the machine to itself: every other is paused, and pauses count toward no
timeout. The scheduler knows nothing of what a worker does.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Generic, Protocol, Self, TypeVar

from compilebench.records.result import Status

LOOK_AHEAD = 100  # queued items, for one that fits beside those that are running
LONGEST_STEP_S = 2.0  # a longer gap means that this process itself was suspended


@dataclass(frozen=True)
class Demand:
    """What a worker needs while it runs. One that needs more than there is runs when nothing else does."""

    cores: float = 1
    memory_bytes: int = 0
    devices: frozenset[str] = frozenset()


WHOLE_MACHINE = Demand(cores=math.inf)


@dataclass(frozen=True)
class Limits:
    cores: int
    memory_bytes: int  # for all the workers together
    worker_memory_bytes: int
    timeout_s: float


class Worker(Protocol):
    wants_quiet: bool  # it waits to be timed, or is being timed

    def poll(self, alone: bool) -> None: ...
    def memory_bytes(self, find_children: bool) -> int: ...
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
    active_s: float = 0.0
    memory_bytes: int = 0
    is_paused: bool = False

    def set_paused(self, wanted: bool) -> None:
        """The scheduler's next step resumes it, unless another worker is being timed."""
        if wanted != self.is_paused:
            (self.worker.pause if wanted else self.worker.resume)()
            self.is_paused = wanted


class Scheduler(Generic[T, W]):
    """Use it in a `with` block, which kills whatever is still running at its end."""

    def __init__(
        self,
        limits: Limits,
        start: Callable[[T], W],
        wait: Callable[[Sequence[W]], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`start` is called each time that an item gets a slot. `wait` gives workers a moment to speak."""
        self.slots: list[Slot[T, W]] = []
        self.timed: Slot[T, W] | None = None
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

    def submit(self, item: T, demand: Demand, first: bool = False) -> None:
        (self._queue.appendleft if first else self._queue.append)((item, demand))

    def step(self) -> Iterator[Slot[T, W]]:
        """Start what fits, wait a moment, enforce the limits, and yield each slot whose worker has ended."""
        self._hand_over_the_machine()
        self._start_what_fits()
        # A paused worker may have been stopped in the middle of a message, so it is not listened to.
        active, began = [slot for slot in self.slots if not slot.is_paused], self._clock()
        self._wait([slot.worker for slot in active])
        elapsed = min(self._clock() - began, LONGEST_STEP_S)
        for slot in active:
            slot.active_s += elapsed
            slot.worker.poll(alone=len(active) == 1)
            self._enforce_limits(slot)
        self._relieve_memory_pressure()
        for slot in [slot for slot in self.slots if slot.worker.is_over()]:
            self._release(slot)
            yield slot

    def cancel(self) -> None:
        """End the running workers in an orderly way, and forget the queue."""
        self._queue.clear()
        while self.slots:
            self._release(self.slots[0])

    def _hand_over_the_machine(self) -> None:
        if self.timed and self.timed.worker.wants_quiet:
            return
        self.timed = next((slot for slot in self.slots if slot.worker.wants_quiet), None)
        for slot in self.slots:
            slot.set_paused(self.timed not in (None, slot))
        if self.timed:
            self.timed.worker.grant_quiet()

    def _start_what_fits(self) -> None:
        while not self.timed and sum(slot.demand.cores for slot in self.slots) < self._limits.cores:
            nearest = enumerate(islice(self._queue, LOOK_AHEAD))
            if (place := next((place for place, (_, demand) in nearest if self._fits(demand)), None)) is None:
                return
            item, demand = self._queue[place]
            del self._queue[place]
            self.slots.append(Slot(item, demand, self._start(item)))

    def _fits(self, demand: Demand) -> bool:
        cores = demand.cores + sum(slot.demand.cores for slot in self.slots)
        taken = sum(max(slot.memory_bytes, slot.demand.memory_bytes) for slot in self.slots)
        return not self.slots or (
            cores <= self._limits.cores
            and demand.memory_bytes + taken <= self._limits.memory_bytes
            and not any(demand.devices & slot.demand.devices for slot in self.slots)
        )

    def _enforce_limits(self, slot: Slot[T, W]) -> None:
        limit, timeout = self._limits.worker_memory_bytes, self._limits.timeout_s
        slot.memory_bytes = slot.worker.memory_bytes(find_children=not self.timed)
        if slot.memory_bytes > limit:
            slot.worker.stop(Status.OOM, f"it went over the memory limit of {limit / 2**30:.1f} GiB")
        elif slot.active_s > timeout:
            slot.worker.stop(Status.TIMEOUT, f"it ran past the timeout of {timeout:g} s")

    def _relieve_memory_pressure(self) -> None:
        """If workers that each keep to their limit fill the machine, the largest runs again later, alone."""
        if len(self.slots) > 1 and sum(slot.memory_bytes for slot in self.slots) > self._limits.memory_bytes:
            largest = max(self.slots, key=lambda slot: slot.memory_bytes)
            if largest.memory_bytes <= self._limits.worker_memory_bytes and not largest.worker.is_over():
                self._release(largest)
                self.submit(largest.item, WHOLE_MACHINE)

    def _release(self, slot: Slot[T, W]) -> None:
        self.slots.remove(slot)
        if self.timed is slot:
            self.timed = None
        slot.worker.end(slot.active_s)
