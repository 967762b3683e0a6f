"""Each way in which a script calls a model, with its first calls, as a workload for the usual check."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from compilebench.records.case import Case
from compilebench.text import describe
from compilebench.worker.script.models import Model
from compilebench.worker.state import inputs
from compilebench.worker.state.tensors import Copier, is_plain
from compilebench.worker.state.walk import Unwalked, tensors_in
from compilebench.worker.state.workload import CHECKED_CALLS, Call, Workload

MOST_CALLS = CHECKED_CALLS + 2  # the last are kept only if they bring new shapes
SMALL_VIEW = 16  # a batch that is this many times smaller than its storage is copied without the rest


class Mode(NamedTuple):
    """All that a script sets around a call."""

    has_grad: bool
    dtype: str  # as a case names it
    training: tuple[bool, ...]  # of each module
    requires_grad: tuple[bool, ...]  # of each parameter

    @classmethod
    def now(cls, model: Model, device: str) -> "Mode":
        kind = torch.device(device).type
        dtype = str(torch.get_autocast_dtype(kind)).removeprefix("torch.")
        return cls(
            torch.is_grad_enabled(),
            f"amp-{dtype}" if torch.is_autocast_enabled(kind) and dtype != "float32" else "native",
            tuple(module.training for module in model.modules),
            tuple(parameter.requires_grad for parameter in _parameters(model)),
        )


@dataclass(eq=False)
class Use(Unwalked):
    model: Model
    mode: Mode
    device: str
    calls: list[Call] = field(default_factory=list)
    trains: bool = False  # the script differentiates what it returns
    is_compiled: bool = False
    obstacle: str = ""  # to copying its inputs
    _shapes: set[object] = field(default_factory=set)

    def __str__(self) -> str:
        how = "in training" if self.trains or any(self.mode.training[:1]) else "in inference"
        return f"{self.model.name} {how}"

    def keep(self, call: Call) -> None:
        if len(self.calls) == MOST_CALLS or self.obstacle:
            return
        shapes = tuple(tensor.shape for tensor in tensors_in(call))
        if len(self.calls) < CHECKED_CALLS or shapes not in self._shapes:
            self._shapes.add(shapes)
            copier, shared = Copier(), inputs.held_by(Workload(self.model.plain, (call,)))
            try:
                with torch.inference_mode(False):
                    self.calls.append(inputs.rebuilt(call, lambda tensor: _copy(tensor, copier), shared))
            except Exception as error:
                self.obstacle = f"the inputs of {self} cannot be copied: {describe(error)}"

    def note_training(self, *_: object) -> None:
        self.trains = True

    def case(self, script: Case) -> Case:
        """Whatever the script's case asks of the compiler is in the model by now."""
        mode = "training" if self.trains else "inference"
        done = {"as_written": True, "regions": "", "channels_last": False}
        return script.model_copy(
            update={"mode": mode, "dtype": self.mode.dtype, "device": self.device, **done}
        )

    @contextlib.contextmanager
    def as_workload(self) -> Iterator[Workload]:
        """It leaves the model in this use's mode, since the script does not go on."""
        for module, training in zip(self.model.modules, self.mode.training, strict=True):
            module.training = training
        for parameter, wanted in zip(_parameters(self.model), self.mode.requires_grad, strict=False):
            parameter.requires_grad = wanted
        with torch.inference_mode(False), torch.autocast(torch.device(self.device).type, enabled=False):
            yield Workload(self.model.run, tuple(self.calls), is_as_called=True)


def _parameters(model: Model) -> list[torch.nn.Parameter]:
    return [parameter for module in model.modules for parameter in module.parameters(recurse=False)]


def _copy(tensor: torch.Tensor, copier: Copier) -> torch.Tensor:
    is_slice = is_plain(tensor) and tensor.untyped_storage().nbytes() > SMALL_VIEW * tensor.nbytes + 2**20
    return tensor.detach().clone().requires_grad_(tensor.requires_grad) if is_slice else copier(tensor)
