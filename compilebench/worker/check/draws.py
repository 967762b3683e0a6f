"""Random numbers that do not depend on the layout of the tensor that they fill."""

from typing import Any

import torch

from compilebench.worker import devices, internals
from compilebench.worker.check.arithmetic import INEXACT, Arithmetic
from compilebench.worker.state.rewind import rewinding
from compilebench.worker.state.walk import tensors_in


class RowMajorDraws(Arithmetic):
    """Torch fills a tensor in the order of its memory, and a compiler is free to choose that order."""

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def run(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if torch.Tag.nondeterministic_seeded not in func.tags or INEXACT.fullmatch(name):
            return func(*args, **kwargs)
        plain_args, plain_kwargs = internals.tree_map_only(torch.Tensor, _row_major, (args, kwargs))
        if kwargs.get("memory_format"):
            plain_kwargs["memory_format"] = torch.contiguous_format
        # The first draw is only for the layout that the caller expects.
        with rewinding(kwargs.get("generator")), devices.generators_kept():
            laid_out = func(*args, **kwargs)
        drawn = func(*plain_args, **plain_kwargs)
        for target, values in zip(tensors_in(laid_out), tensors_in(drawn), strict=True):
            target.copy_(values)
        return laid_out


def _row_major(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)
