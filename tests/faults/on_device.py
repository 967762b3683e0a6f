"""Backends whose program fails on the device while eager is sound, and a model that fills the device.

None of them synchronises, so on a GPU the failure surfaces after the compiled call has returned.
"""

import time
from collections.abc import Callable

import torch
from torch import nn
from torch.fx import GraphModule

Program = Callable[..., object]
SPIN_CYCLES = 3 * 10**11  # a few minutes, so that the card recovers even if nobody kills the process


def _followed_by(gm: GraphModule, mishap: Callable[[torch.device], object]) -> Program:
    def run(*args: object) -> object:
        outputs = gm(*args)
        mishap(outputs[0].device)
        return outputs

    return run


def trips_an_assert(gm: GraphModule, example_inputs: object) -> Program:
    return _followed_by(gm, lambda device: torch.ones(4, device=device)[torch.full((1,), 9, device=device)])


def never_finishes(gm: GraphModule, example_inputs: object) -> Program:
    return _followed_by(
        gm, lambda device: torch.cuda._sleep(SPIN_CYCLES) if device.type == "cuda" else time.sleep(3600)
    )


def exhausts_memory(gm: GraphModule, example_inputs: object) -> Program:
    """It asks for more than any device has, and so takes nothing from the cases beside it."""
    return _followed_by(gm, lambda device: torch.empty(2**48, dtype=torch.uint8, device=device))


def fits_once() -> tuple[nn.Module, tuple[torch.Tensor]]:
    """268 MB of weights, in a process that may use 400 MB of its CUDA device."""
    total = torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory
    torch.cuda.set_per_process_memory_fraction(400e6 / total)
    return nn.Linear(8192, 8192), (torch.randn(2, 8192),)
