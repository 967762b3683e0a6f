"""Splits a plan between machines, the same way on each."""

import heapq

from compilebench.errors import UserError
from compilebench.result import NOT_APPLICABLE, NOT_FAST
from compilebench.sweep.plan import Planned


def split(planned: list[Planned], index: int, count: int) -> tuple[list[Planned], list[Planned]]:
    """Shard `index`, counted from 1, and the rest. Each case, dearest first, joins the lightest shard.

    Only the catalog and the options decide it. What is installed may differ from machine to machine.
    """
    costs = [0 if item.skip.startswith((NOT_FAST, NOT_APPLICABLE)) else item.cost_s for item in planned]
    if (running := sum(map(bool, costs))) < count:
        raise UserError(f"{count} shards are too many for {running} cases.")
    loads = [(0.0, shard) for shard in range(1, count + 1)]
    ours = set()
    for place in sorted(range(len(planned)), key=lambda at: (-costs[at], planned[at].case.id)):
        load, shard = loads[0]
        heapq.heapreplace(loads, (load + costs[place], shard))
        if shard == index:
            ours.add(place)
    return (
        [item for place, item in enumerate(planned) if place in ours],
        [item for place, item in enumerate(planned) if place not in ours],
    )
