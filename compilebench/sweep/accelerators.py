"""The accelerators that a sweep can use, and what each case asks of them and of the machine."""

import sys
from collections.abc import Sequence

from compilebench.records.case import Case
from compilebench.records.protocol import Accelerator
from compilebench.sweep.resources import Demand

CONTEXT_BYTES = 10**9  # that a process takes on a card before it has a tensor


def card_bytes(accelerators: Sequence[Accelerator]) -> dict[str, int]:
    """A card that does not tell its free memory is shared until a case runs short."""
    return {each.device: each.free_bytes or sys.maxsize for each in accelerators}


def cards_for(device: str, accelerators: Sequence[Accelerator]) -> tuple[str, ...]:
    """A device without an index means any card like the first, so that a run's timings are comparable."""
    if ":" in device:
        return tuple(each.device for each in accelerators if each.device == device)
    of_kind = [each for each in accelerators if each.device.partition(":")[0] == device]
    return tuple(each.device for each in of_kind if each.name == of_kind[0].name)


def demand_of(case: Case, memory_bytes: int, accelerators: Sequence[Accelerator]) -> Demand:
    """`memory_bytes` is the estimate of what the case holds, wherever its tensors are."""
    if case.device == "cpu":
        demand = Demand(memory_bytes=memory_bytes, threads=case.threads or 0)
        return demand.with_whole_machine() if case.ddp else demand
    cards = cards_for(case.device, accelerators)
    if case.ddp or not cards:  # ranks take every core and every card, and an unlisted card cannot be shared
        return Demand(cards=cards[:1]).with_whole_card().with_whole_machine()
    return Demand(memory_bytes=memory_bytes, cards=cards, card_bytes=memory_bytes + CONTEXT_BYTES)
