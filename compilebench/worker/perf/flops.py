"""The floating-point operations of one eager step in all, and by module."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import flop_counter

from compilebench.records.result import Work
from compilebench.worker.check.runner import Runner
from compilebench.worker.internals import TorchDispatchMode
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


class _Onlooker(TorchDispatchMode):
    """Adds to a count. Unlike torch's mode, it decomposes nothing and runs no branch that was not taken."""

    supports_higher_order_operators = True

    def __init__(self, count: Count) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.is_complete = True
        self._count = count

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        # torch.cond and its kind have no packet. In inference mode, `linear` and its kind arrive whole.
        packet = getattr(func, "overloadpacket", None)
        if packet is None or packet.__name__ in FUSED or torch.is_inference_mode_enabled():
            self.is_complete = False
        elif formula := self._count.flop_registry.get(packet):
            try:
                flops = formula(*args, **(kwargs or {}), out_val=result)
            except Exception:  # which must not cost the run that is being watched
                self.is_complete = False
            else:
                for module in self._count.mod_tracker.parents:
                    self._count.flop_counts[module][packet] += flops
        return result


class Tally:
    """Counts a step that has to be run anyway or, failing that, runs one of its own."""

    def __init__(self, passes: int = 1) -> None:
        """A step has this many passes: forward, and perhaps backward."""
        self._passes = passes
        self._count = Count()
        self._onlooker = _Onlooker(self._count)
        self._begun = self._ended = 0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Around each pass. Only the first step is counted, and only if nothing in it raises."""
        if self._begun != self._ended or self._ended == self._passes:
            yield
            return
        self._begun += 1
        with self._count.mod_tracker, self._onlooker:
            yield
        self._ended += 1

    def work(self, runner: Runner) -> Work | None:
        if self._ended == self._passes and self._onlooker.is_complete:
            return self._count.work()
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
