"""Splits a plan between machines, the same way on each."""

import heapq

from compilebench.errors import UserError
from compilebench.records.result import Skip
from compilebench.sweep.plan import Planned


def deal(planned: list[Planned], count: int) -> list[list[Planned]]:
    """Every shard, each in the order of the plan. Each case, longest first, joins the lightest shard.

    Only the catalog and the options decide it. What is installed may differ from machine to machine.
    """
    costs = [0 if item.skip and item.skip.kind is not Skip.UNAVAILABLE else item.cost_s for item in planned]
    if (running := sum(map(bool, costs))) < count:
        raise UserError(f"{count} shards are too many for {running} case{'' if running == 1 else 's'}.")
    loads = [(0.0, shard) for shard in range(count)]
    places: list[list[int]] = [[] for _ in loads]
    for place in sorted(range(len(planned)), key=lambda at: (-costs[at], planned[at].case.id)):
        load, shard = loads[0]
        heapq.heapreplace(loads, (load + costs[place], shard))
        places[shard].append(place)
    return [[planned[place] for place in sorted(each)] for each in places]
