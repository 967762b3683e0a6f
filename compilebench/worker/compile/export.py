"""torch.export and AOTInductor as backends: traced on the first call, and checked like any other."""

import tempfile
import zipfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim, ShapesCollection

from compilebench.worker import internals
from compilebench.worker.internals.dynamo import CompileListener
from compilebench.worker.state import inputs
from compilebench.worker.state.rewind import rewinding
from compilebench.worker.state.workload import Call


@dataclass(frozen=True)
class Exporter:
    strict: bool = False
    ahead_of_time: bool = False  # Inductor builds a library, which holds its own copy of the model's state

    def wrap(
        self,
        model: Callable[..., Any],
        calls: Sequence[Call],
        listener: CompileListener,
        around: Callable[[], AbstractContextManager[Any]],
    ) -> Callable[..., Any]:
        """`around` is put around each run of the exported program."""
        program: Callable[..., Any] | None = None

        def run(*args: Any, **kwargs: Any) -> Any:
            nonlocal program
            if program is None:
                listener.phase_entered("export")
                try:
                    program = self._build(model, calls, listener)
                finally:
                    listener.phase_left()
            listener.graph_ran()
            with around():
                return program(*args, **kwargs)

        return run

    def _build(
        self, model: Callable[..., Any], calls: Sequence[Call], listener: CompileListener
    ) -> Callable[..., Any]:
        module = model if isinstance(model, torch.nn.Module) else _Function(model)
        varying = list(inputs.varying_dimensions(calls))
        # Export takes a dimension of size 1 to be fixed, so it traces the call that has fewest of those.
        place = min(
            range(len(calls)), key=lambda at: sum(ts[at].shape[d] < 2 for ts, d in varying if at in ts)
        )
        dims: dict[torch.Tensor, dict[int, Any]] = {}
        for tensors, dim in varying:
            if place in tensors:
                dims.setdefault(tensors[place], {})[dim] = Dim.AUTO
        shapes = ShapesCollection()
        for tensor, spec in dims.items():
            shapes[tensor] = spec
        with rewinding(model):  # tracing leaves copies in place of the model's attributes
            exported = torch.export.export(
                module, *calls[place], dynamic_shapes=shapes if dims else None, strict=self.strict
            )
        listener.graph_captured(exported.graph_module)
        if not self.ahead_of_time:
            return exported.module()
        program = internals.build_ahead_of_time(exported, file := f"{tempfile.mkdtemp()}/model.pt2")
        with zipfile.ZipFile(file) as package:  # whose names begin with a hash, and end in their kind
            sources = sorted((name for name in package.namelist() if name.endswith(".cpp")), key=_kind)
            listener.code_generated("\n".join(package.read(name).decode() for name in sources))
        return program


def _kind(name: str) -> list[str]:
    return Path(name).suffixes


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)
