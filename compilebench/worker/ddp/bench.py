"""A step that all ranks start together, and that ends when the slowest has finished."""

import contextlib
from collections.abc import Callable, Iterator

from compilebench.records.result import Timing
from compilebench.worker.ddp import group
from compilebench.worker.perf.bench import Bench, UntimeableError

FEWEST_STEPS = 20  # or a 95th percentile would be the slowest step


class RankBench(Bench):
    def time(self, fewest_pairs: int | None) -> Timing:
        return super().time(fewest_pairs or FEWEST_STEPS)

    @contextlib.contextmanager
    def ready(self, compiled: bool) -> Iterator[Callable[[], None]]:
        group.lead(("step", compiled))
        complaint = ""
        try:
            with super().ready(compiled) as step:

                def step_together() -> None:
                    step()
                    group.meet()

                group.meet()
                yield step_together
        except UntimeableError as error:
            complaint = str(error)
        if complaint := next(filter(None, group.exchange(complaint)), ""):
            raise UntimeableError(complaint)
