"""What differs between the CPU and an accelerator."""

import contextlib
import itertools
import pickle
import random
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from compilebench.errors import UserError
from compilebench.worker import internals

T = TypeVar("T")

WORTH_MOVING = 2**20  # elements, beyond which arithmetic on a GPU repays the copy
NEARLY_FULL = 2**30  # bytes free
CUDA_OUT_OF_MEMORY = 2  # the runtime's error code


def resolve(requested: str | None) -> str:
    """The device to use. This can initialise an accelerator, so the fork server must not call it."""
    if requested == "cpu":
        return requested
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if requested is None:
        return accelerator.type if accelerator else "cpu"
    kind, _, index = requested.partition(":")
    count = torch.accelerator.device_count() if accelerator and kind == accelerator.type else 0
    if (index or "0") not in map(str, range(count)):
        present = f"cpu and {accelerator.type}" if accelerator else "only cpu"
        raise UserError(f"there is no device {requested!r}: this torch sees {present}.")
    return requested


def accelerator_name(device: str) -> str | None:
    name_of = getattr(torch.get_device_module(device), "get_device_name", None)
    return name_of(device) if name_of else None


def driver(device: str) -> str | None:
    if device.startswith("cuda") and (tool := shutil.which("nvidia-smi")):
        query = [tool, "--query-gpu=driver_version", "--format=csv,noheader"]
        versions = subprocess.run(query, capture_output=True, text=True, check=False).stdout.split()
        return f"{versions[0]} (CUDA {torch.version.cuda})" if versions else None
    properties = getattr(torch.get_device_module(device), "get_device_properties", None)
    return getattr(properties and properties(device), "driver_version", None) or torch.version.hip


def select(device: str) -> None:
    """Initialise it, so that it is seeded, and make it where a model's own `.cuda()` puts a tensor."""
    if device != "cpu":
        if index := torch.device(device).index:
            torch.accelerator.set_device_index(index)
        torch.empty(1, device=device)


def synchroniser(device: str) -> Callable[[], None]:
    return (lambda: None) if device == "cpu" else (lambda: torch.accelerator.synchronize(device))


@dataclass
class Peak:
    before: int = 0  # bytes that were allocated already, on an accelerator
    added: int | None = None  # the most that the body held at once beyond those, if torch tells


@contextlib.contextmanager
def peak(device: str) -> Iterator[Peak]:
    """What it yields is filled in when the body ends."""
    found = Peak()
    if device == "cpu":
        with internals.cpu_allocations() as sizes:
            yield found
        found.added = max(itertools.accumulate(sizes, initial=0)) if sizes else None
        return
    torch.accelerator.reset_peak_memory_stats(device)
    found.before = torch.accelerator.memory_allocated(device)
    yield found
    found.added = torch.accelerator.max_memory_allocated(device) - found.before


def peak_allocation(device: str, run: Callable[[], object]) -> int | None:
    with peak(device) as found:
        run()
    return found.added


def has_room(device: str, times: float) -> bool:
    """Whether an accelerator could hold this many times the most that this process has taken of it."""
    if device == "cpu":
        return True
    with contextlib.suppress(RuntimeError):
        room = torch.accelerator.get_memory_info(device)[0] + torch.accelerator.memory_reserved(device)
        return times * torch.accelerator.max_memory_reserved(device) < room
    return False


def graph_pool_bytes(device: str) -> int:
    """What CUDA graphs hold for their replays, during which the allocator sees nothing."""
    if not device.startswith("cuda"):
        return 0
    segments = torch.cuda.memory_snapshot()
    return sum(segment["total_size"] for segment in segments if any(segment["segment_pool_id"]))


def is_out_of_memory(error: BaseException) -> bool:
    inner = getattr(error, "inner_exception", None)  # of a backend, as Dynamo wraps it
    return (
        isinstance(error, MemoryError | torch.OutOfMemoryError)
        or (
            isinstance(error, torch.AcceleratorError)
            and getattr(error, "error_code", 0) == CUDA_OUT_OF_MEMORY
        )
        or "can't allocate memory" in str(error)
        or (isinstance(inner, BaseException) and is_out_of_memory(inner))
    )


def is_short_of_memory(device: str, error: BaseException) -> bool:
    """Whether a full accelerator may be the cause. cuBLAS and cuDNN report that as errors of their own."""
    if device == "cpu":
        return False
    with contextlib.suppress(RuntimeError):  # the device cannot tell, or the error has left it unusable
        return is_out_of_memory(error) or torch.accelerator.get_memory_info(device)[0] < NEARLY_FULL
    return False


def is_usable(device: str) -> bool:
    """False after a device-side assert, which fails everything that follows it in the process."""
    with contextlib.suppress(RuntimeError):
        synchroniser(device)()
        return True
    return False


def computed(device: str, function: Callable[..., T], *tensors: torch.Tensor) -> T:
    """`function(*tensors)`, on a GPU if that is quicker and there is room."""
    if device.startswith("cuda") and tensors[0].numel() >= WORTH_MOVING:
        with contextlib.suppress(torch.OutOfMemoryError):
            return function(*(tensor.to(device) for tensor in tensors))
    return function(*(tensor.cpu() for tensor in tensors))


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    seed_torch(seed)


def seed_torch(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    for module in _initialised_accelerators():
        getattr(module, "manual_seed_all", module.manual_seed)(seed)


def rng_state() -> bytes:
    """Of the generators that a compiled model would otherwise replace with its own."""
    states = [module.get_rng_state().numpy() for module in (torch, *_initialised_accelerators())]
    return pickle.dumps([np.random.get_state(), *(state.tobytes() for state in states)])


@contextlib.contextmanager
def generators_kept() -> Iterator[None]:
    states = [(module, module.get_rng_state()) for module in (torch, *_initialised_accelerators())]
    try:
        yield
    finally:
        for module, state in states:
            module.set_rng_state(state)


def _initialised_accelerators() -> list[Any]:
    accelerator = torch.accelerator.current_accelerator()
    module = accelerator and torch.get_device_module(accelerator)
    return [module] if module and getattr(module, "is_initialized", module.is_available)() else []
