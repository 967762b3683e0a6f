"""What a machine has, what a worker needs of it, and which card it can therefore be given."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

ROOMY_SHARE = 0.9  # of the most free memory on any card. A card with less is partly someone else's


@dataclass(frozen=True)
class Demand:
    """What a worker needs while it runs. One that needs more than there is runs when nothing else does."""

    cores: float = 1
    memory_bytes: int = 0
    cards: tuple[str, ...] = ()  # any one of these accelerators. With none, it runs on the CPU
    card_bytes: float = 0
    threads: int = 0  # that it keeps busy while it runs its model on the CPU

    def with_whole_machine(self) -> "Demand":
        return replace(self, cores=math.inf)

    def with_whole_card(self) -> "Demand":
        return replace(self, card_bytes=math.inf)


WHOLE_MACHINE = Demand(cores=math.inf)


@dataclass(frozen=True)
class Placement:
    """What a worker is given as it starts."""

    card: str | None = None
    workers: int = 1  # that are expected to share the cores, itself included


@dataclass(frozen=True)
class Limits:
    cores: int  # that the workers may hold, at one each
    memory_bytes: int  # for all the workers together
    worker_memory_bytes: int
    timeout_s: float
    card_bytes: Mapping[str, int] = field(default_factory=dict)  # for all the workers on each card
    threads: int = 0  # that the machine can run at once

    def roomiest(self, demand: Demand) -> list[str]:
        """Those of its cards on which a lack of memory is final."""
        most = max(self.card_bytes[card] for card in demand.cards)
        return [card for card in demand.cards if self.card_bytes[card] >= ROOMY_SHARE * most]

    def suitable(self, demand: Demand) -> list[str]:
        """Those of its cards that could hold it, or else those that come nearest."""
        enough = [card for card in demand.cards if self.card_bytes[card] >= demand.card_bytes]
        return enough or self.roomiest(demand)

    def card_has_room(self, card: str, demand: Demand, others: Sequence[Demand]) -> bool:
        return not others or sum(each.card_bytes for each in (demand, *others)) <= self.card_bytes[card]

    def fitting_on_cards(self, demand: Demand) -> int:
        """How many workers like this one its cards hold at once."""
        return sum(max(1, int(self.card_bytes[card] / demand.card_bytes)) for card in self.suitable(demand))

    def share(self, demand: Demand) -> float:
        """The part of the machine that it holds, by whichever resource it takes the most of."""
        parts = [demand.cores / self.cores, demand.memory_bytes / max(1, self.memory_bytes)]
        return min(1.0, max(*parts, 1 / self.fitting_on_cards(demand) if demand.cards else 0))


def conflict(card: str | None, other: str | None) -> bool:
    """Whether a worker in one of these places disturbs the timing of one in the other. None is the CPU."""
    return card is None or other is None or card == other
