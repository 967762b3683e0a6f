"""The operators that a step executes eagerly, and how much of their work a compiled step takes over."""

import contextlib
from collections import Counter, defaultdict
from typing import Any

import torch

from compilebench.records.result import Operators
from compilebench.worker import internals
from compilebench.worker.check.runner import CallError, Runner
from compilebench.worker.compile.compilation import Compilation

EAGER_NAMESPACES = ("aten", "prims", "mkldnn", "mkl", "onednn", "quantized")


class _Watch(internals.TorchDispatchMode):
    """It sees each operator that goes through the dispatcher, which a generated kernel does not."""

    supports_higher_order_operators = True

    def __init__(self, device: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.forward: defaultdict[str, set[str]] = defaultdict(set)
        self.backward: defaultdict[str, set[str]] = defaultdict(set)
        self.views: set[str] = set()
        self.elements: Counter[str] = Counter()
        self._devices = {"cpu", torch.device(device).type}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not hasattr(func, "overloadpacket"):  # torch.cond and its kind, whose insides are not seen
            return result
        # What is given as `out` is counted as the result.
        read, written = _tensors((args, {**(kwargs or {}), "out": None})), _tensors(result)
        if tensors := read + written:
            name = str(func.overloadpacket)
            typical = next((each for each in read if each.is_floating_point()), tensors[0])
            seen = self.forward if internals.running_autograd_node() is None else self.backward
            seen[name].add(str(typical.dtype).removeprefix("torch."))
            if func.is_view or _share_memory(read, written, func):
                self.views.add(name)
            elif written and all(each.device.type in self._devices for each in tensors):
                self.elements[name] += sum(each.numel() for each in tensors)
        return result


def _tensors(values: object) -> list[torch.Tensor]:
    return [each for each in internals.tree_leaves(values) if isinstance(each, torch.Tensor)]


def _share_memory(read: list[torch.Tensor], written: list[torch.Tensor], func: Any) -> bool:
    """Some views, such as _unsafe_view, are not declared to be."""
    return bool(
        read and written and not internals.written_arguments(func) and internals.is_alias(read[0], written[0])
    )


def of_eager(runner: Runner) -> Operators | None:
    """None if the model does not run while it is watched."""
    watch = _Watch(runner.case.device)
    with contextlib.suppress(CallError):
        runner.step_under(watch)
        forward, backward = (
            {name: tuple(sorted(dtypes)) for name, dtypes in sorted(seen.items())}
            for seen in (watch.forward, watch.backward)
        )
        views = tuple(sorted(watch.views - watch.elements.keys()))
        return Operators(forward=forward, backward=backward, views=views, elements=watch.elements.total())
    return None


def offloaded(runner: Runner, eager: Operators, compilation: Compilation) -> float | None:
    """Work is counted in elements read and written. None if there is none, or watching changes what runs."""
    watch, compiles, graph_runs = _Watch(runner.case.device), compilation.compiles, compilation.graph_runs
    with contextlib.suppress(CallError):
        runner.step_under(watch, compilation)
        if eager.elements and compilation.compiles == compiles and compilation.graph_runs > graph_runs:
            names = eager.names  # which include the model's own custom operators
            left = sum(
                count
                for name, count in watch.elements.items()
                if name in names or name.partition(".")[0] in EAGER_NAMESPACES
            )
            return round(max(0.0, 1 - left / eager.elements), 3)
    return None
