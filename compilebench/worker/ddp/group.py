"""What the ranks of a case say to each other. They talk over loopback, and meet through a file."""

import os
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import distributed

from compilebench.records.case import Case

T = TypeVar("T")

PATIENCE = timedelta(days=7)  # the supervisor's timeout is the one that counts
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def device_of(first: str, rank: int) -> str:
    device = torch.device(first)
    return "cpu" if device.type == "cpu" else f"{device.type}:{(device.index or 0) + rank}"


def join(case: Case, rank: int, meeting: Path) -> None:
    for library in ("GLOO", "NCCL"):
        os.environ.setdefault(f"{library}_SOCKET_IFNAME", LOOPBACK)
    backend = "cpu:gloo"
    if (kind := torch.device(case.device).type) != "cpu":
        backend += f",{kind}:{distributed.get_default_backend_for_device(kind)}"
    distributed.init_process_group(backend, meeting.as_uri(), PATIENCE, case.ddp or 1, rank)


def lead(message: tuple[object, ...]) -> None:
    """On rank 0, tell the other ranks what to do next. On those, it does nothing."""
    if distributed.get_rank() == 0:
        distributed.broadcast_object_list([message], device=torch.device("cpu"))


def follow() -> Any:
    box = [None]
    distributed.broadcast_object_list(box, device=torch.device("cpu"))
    return box[0]


def exchange(value: T) -> list[T]:
    """Every rank's value, by rank."""
    values: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


def collect(value: T) -> list[T]:
    """Every rank's value for rank 0, and nothing for the others."""
    values: list[Any] = [None] * distributed.get_world_size() if distributed.get_rank() == 0 else []
    distributed.gather_object(value, values or None)
    return values


def meet() -> None:
    distributed.all_reduce(torch.zeros(1, device="cpu"))


def average_gradients(parameters: list[torch.Tensor]) -> bool:
    """What DDP should do, done without it. Returns whether some rank left some parameter unused."""
    users = torch.tensor([parameter.grad is not None for parameter in parameters], dtype=torch.int64)
    distributed.all_reduce(users)
    for parameter, count in zip(parameters, users.tolist(), strict=True):
        if count:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            distributed.all_reduce(parameter.grad.div_(distributed.get_world_size()))
    return bool((users < distributed.get_world_size()).any())
