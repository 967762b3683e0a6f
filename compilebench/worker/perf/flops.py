"""The floating-point operations of one eager step in all, and by module."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import flop_counter

from compilebench.records.result import Work
from compilebench.worker.check.runner import Runner
from compilebench.worker.internals.flop_formulas import FUSED, formulas
from compilebench.worker.perf.module_tracker import ModuleTracker

SMALLEST_SHARE = 0.04  # of the step, for a module to be listed
DEEPEST = 3


class Count(flop_counter.FlopCounterMode):
    def __init__(self) -> None:
        mapping = {
            operator: formula
            for name, formula in formulas().items()
            if (operator := getattr(torch.ops.aten, name, None))
        }
        super().__init__(display=False, custom_mapping=mapping)
        self.mod_tracker: Any = ModuleTracker()

    def work(self) -> Work | None:
        """None for a step with no matrix product, convolution or attention."""
        total = self.get_total_flops()
        modules = {name: sum(counts.values()) for name, counts in self.get_flop_counts().items()}
        by_module = {
            self.mod_tracker.label(name): flops
            for name, flops in modules.items()
            if 0 < name.count(".") <= DEEPEST and flops >= SMALLEST_SHARE * total
        }
        return Work(flops=total, by_module=by_module) if total else None


class Tally:
    """Counts a forward pass that has to be run anyway or, failing that, runs a step of its own."""

    def __init__(self) -> None:
        self._watched: Count | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with Count() as count:
            yield
        if not any(operator.__name__ in FUSED for operator in count.get_flop_counts().get("Global", ())):
            self._watched = count

    def work(self, runner: Runner) -> Work | None:
        if not (count := self._watched):
            count = Count()
            with _unfused_transformers():
                runner.step_under(count)
        return count.work()


@contextlib.contextmanager
def _unfused_transformers() -> Iterator[None]:
    """In inference, torch's own transformer layers are each one operator that nothing counts."""
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)
