"""Tells torch's FLOP counter which module each operator belongs to.

Torch's own tracker follows a backward pass through hooks on tensors, which fire too late or never, so that
neighbouring modules are charged for the same operator. Here a backward operator belongs to the module that
was running when its node of the autograd graph was made.
"""

import bisect
import contextlib
import itertools
import warnings

from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from compilebench.worker import internals

EVERYTHING = "Global"  # the counter's name for the whole step


class ModuleTracker:
    def __init__(self) -> None:
        self._paths: dict[nn.Module, str] = {}  # each begins with the name of an outermost module
        self._roots: list[str] = []
        self._running = [""]
        self._since = [(0, "")]  # from which autograd node on each path was the innermost
        self._hooks = contextlib.ExitStack()

    def __enter__(self) -> None:
        # A compiled module warns of global hooks, and these are not the user's.
        self._hooks.enter_context(warnings.catch_warnings(action="ignore", category=UserWarning))
        self._hooks.enter_context(register_module_forward_pre_hook(self._entered))
        self._hooks.enter_context(register_module_forward_hook(self._left, always_call=True))

    def __exit__(self, *_: object) -> None:
        self._hooks.close()

    @property
    def parents(self) -> set[str]:
        """The path of the module that is running, and of each that holds it."""
        path, node = self._running[-1], internals.running_autograd_node()
        if node is not None and not path:  # a checkpointed module does run during the backward pass
            path = self._since[bisect.bisect(self._since, node, key=lambda entry: entry[0]) - 1][1]
        return {EVERYTHING, *itertools.accumulate(path.split("."), "{}.{}".format)}

    def label(self, path: str) -> str:
        """Without the outermost module's name, if there is only one."""
        return path.partition(".")[2] if len(self._roots) == 1 else path

    def _entered(self, module: nn.Module, _: object) -> None:
        if module not in self._paths and not self._running[-1]:
            kind = type(module).__name__
            root = f"{kind}#{len(self._roots) + 1}" if kind in self._roots else kind
            self._roots.append(root)
            for path, inner in module.named_modules(prefix=root):
                self._paths.setdefault(inner, path.replace(f".{internals.COMPILED_MODULE}", ""))
        self._running.append(self._paths.get(module, self._running[-1]))
        self._note()

    def _left(self, *_: object) -> None:
        self._running.pop()
        self._note()

    def _note(self) -> None:
        self._since.append((internals.autograd_node_count(), self._running[-1]))
