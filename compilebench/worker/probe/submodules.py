"""A model's submodules, each as a workload of its own on the inputs that it really receives."""

from collections.abc import Callable
from typing import Any
from unittest import mock

from torch import nn

from compilebench.records.case import Case
from compilebench.worker.probe.expressions import within
from compilebench.worker.probe.replay import replay
from compilebench.worker.state import inputs
from compilebench.worker.state.tensors import Copier
from compilebench.worker.state.walk import walk
from compilebench.worker.state.workload import Call, Workload

Watcher = Callable[[nn.Module, Call, int], None]  # the last is the number of the model's own call


def by_path(model: object) -> dict[str, nn.Module]:
    return {
        path.removeprefix("."): item for path, item in walk(model) if path and isinstance(item, nn.Module)
    }


def expression(model: object, path: str) -> str:
    return within("model", path and f".{path}", model)


def outline(workload: Workload, case: Case) -> dict[str, tuple[str, str]]:
    """Each submodule that is called, by its path and in the order of the calls: its class and expression."""
    paths = {id(module): path for path, module in by_path(workload.model).items()}
    called: dict[str, tuple[str, str]] = {}

    def note(module: nn.Module, call: Call, number: int) -> None:
        if (path := paths.get(id(module))) and path not in called:
            called[path] = type(module).__name__, expression(workload.model, path)

    _watch(workload, case, note)
    return called


def isolated(workload: Workload, case: Case, path: str) -> Workload:
    """Of several calls to it within one of the model's, the first is taken."""
    wanted, shared = by_path(workload.model)[path], inputs.held_by(workload)
    calls: dict[int, Call] = {}

    def keep(module: nn.Module, call: Call, number: int) -> None:
        if module is wanted and number not in calls:
            calls[number] = inputs.rebuilt(call, Copier(), shared)

    _watch(workload, case, keep)
    return Workload(
        wanted,
        tuple(calls.values()),
        varied=True,
        is_part=not workload.varied,
        is_as_called=workload.is_as_called,
    )


def _watch(workload: Workload, case: Case, watcher: Watcher) -> None:
    """A hook would be part of the model's state, and what it kept would be rewound with that."""
    original, number = nn.Module.__call__, 0

    def watched(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        watcher(module, Call(args, kwargs), number)
        return original(module, *args, **kwargs)

    def counting(model: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> None:
            nonlocal number
            number += 1
            with mock.patch.object(nn.Module, "__call__", watched):
                model(*args, **kwargs)

        return run

    replay(workload, case, counting)
