"""The floating-point operations of one eager step: torch's count, with what it misses or miscounts."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils import flop_counter

from compilebench.records.result import Work
from compilebench.worker.check.runner import Runner
from compilebench.worker.perf.module_tracker import ModuleTracker

SMALLEST_SHARE = 0.04  # of the step, for a module to be listed
DEEPEST = 3
FUSED = ("_transformer_encoder_layer_fwd", "_native_multi_head_attention")  # only noticed, not counted

Shape = Sequence[int]


class Count(flop_counter.FlopCounterMode):
    def __init__(self) -> None:
        formulas = {
            operator: formula
            for name, formula in _formulas().items()
            if (operator := getattr(torch.ops.aten, name, None))
        }
        super().__init__(display=False, custom_mapping=formulas)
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


def _formulas() -> dict[str, Callable[..., int]]:
    """Each takes its operator's arguments, with shapes in place of tensors."""
    return {
        "_scaled_dot_product_flash_attention_for_cpu": _attention,
        "_scaled_dot_product_flash_attention_for_cpu_backward": _attention_backward,
        "convolution_backward": _convolution_backward,
        "mkldnn_rnn_layer": lambda steps, *weights, **_: _recurrent(steps, weights[:2]),
        "mkldnn_rnn_layer_backward": lambda steps, *weights, **_: 2 * _recurrent(steps, weights[:2]),
        **dict.fromkeys(("_cudnn_rnn", "miopen_rnn"), _recurrent),
        **dict.fromkeys(("_cudnn_rnn_backward", "miopen_rnn_backward"), _recurrent_backward),
        **dict.fromkeys(("mv", "dot", "vdot"), lambda left, *_, **__: 2 * math.prod(left)),
        "addmv": lambda _, matrix, *__, **___: 2 * math.prod(matrix),
        "_grouped_mm": _grouped_product,
        **dict.fromkeys(FUSED, lambda *_, **__: 0),
    }


def _attention(query: Shape, key: Shape, value: Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (key[-1] + value[-1])


def _attention_backward(_: Shape, query: Shape, key: Shape, value: Shape, *__: Any, **___: Any) -> int:
    """Four products for the gradients, and one to compute the scores again."""
    return 2 * math.prod(query[:-1]) * key[-2] * (3 * key[-1] + 2 * value[-1])


def _convolution_backward(gradient: Shape, image: Shape, weight: Shape, *layout: Any, **_: Any) -> int:
    """Each gradient costs a forward pass. Torch's formula multiplies the weight's by the group count."""
    transposed, wanted = layout[4], layout[-1]
    positions = gradient[0] * math.prod((image if transposed else gradient)[2:])
    return 2 * positions * math.prod(weight) * sum(map(bool, wanted[:2]))


def _recurrent(steps: Shape, weights: Sequence[Shape], *_: Any, **__: Any) -> int:
    return 2 * math.prod(steps[:-1]) * sum(math.prod(weight) for weight in weights if len(weight) == 2)


def _recurrent_backward(steps: Shape, weights: Sequence[Shape], *_: Any, **__: Any) -> int:
    return 2 * _recurrent(steps, weights)


def _grouped_product(left: Shape, right: Shape, *_: Any, **__: Any) -> int:
    """Each row or column belongs to one group, so the groups together cost one product."""
    batches = left[0] if len(left) == len(right) == 3 else 1
    return 2 * batches * left[-2] * left[-1] * right[-1]
