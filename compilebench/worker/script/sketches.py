"""Small stand-ins for the tensors of a training run, which could not all be kept for every step."""

import functools
from collections.abc import Iterator, Sequence

import torch

from compilebench.worker.check.arithmetic import FLOATS
from compilebench.worker.script.drift import Kind, Sketch
from compilebench.worker.script.models import Model
from compilebench.worker.state import snapshot
from compilebench.worker.state.walk import tensors_in

LENGTH = 1021  # a prime, so that it lines up with no dimension
PIECE, SHIFT = 512 * LENGTH, 7919  # each piece takes its signs from further on in one table


def sketch(item: object, kind: Kind) -> Sketch | None:
    """Every element is added into one of `LENGTH` sums, with a fixed random sign.

    That is linear, and keeps the length of any difference to within a few percent.
    """
    if (values := snapshot.take(item).values) is None:
        return None
    precision = values.dtype if values.dtype in FLOATS else torch.float32
    flat = values.reshape(-1).to(torch.promote_types(precision, torch.float32))
    if len(flat) > LENGTH:
        sums, signs = flat.new_zeros(LENGTH), _signs(flat.device)
        for number, piece in enumerate(flat.split(PIECE)):
            signed = piece * signs[number * SHIFT % PIECE :][: len(piece)]
            sums += torch.nn.functional.pad(signed, (0, -len(piece) % LENGTH)).view(-1, LENGTH).sum(0)
        flat = sums
    return Sketch(kind, flat.to("cpu", torch.float64, copy=True).numpy(), torch.finfo(precision).eps)


@functools.cache
def _signs(device: torch.device) -> torch.Tensor:
    bits = torch.randint(2, (2 * PIECE,), generator=torch.Generator().manual_seed(0), device="cpu")
    return (bits * 2 - 1).to(device, torch.float32)


def of_batch(call: object) -> dict[str, Sketch]:
    tensors = (tensor for tensor in tensors_in(call) if not isinstance(tensor, torch.nn.Parameter))
    return _sketches((f"input {index}", tensor, Kind.BATCH) for index, tensor in enumerate(tensors))


def of_state(models: Sequence[Model], optimizers: Sequence[torch.optim.Optimizer]) -> dict[str, Sketch]:
    return _sketches(_state(models, optimizers))


def _sketches(items: Iterator[tuple[str, object, Kind]]) -> dict[str, Sketch]:
    return {name: found for name, item, kind in items if (found := sketch(item, kind))}


def _state(
    models: Sequence[Model], optimizers: Sequence[torch.optim.Optimizer]
) -> Iterator[tuple[str, object, Kind]]:
    names: dict[int, str] = {}
    for name, tensor in _named_tensors(models):
        if id(tensor) not in names:
            names[id(tensor)] = name
            yield name, tensor, Kind.PARAMETER if isinstance(tensor, torch.nn.Parameter) else Kind.STATE
    for number, optimizer in enumerate(optimizers, 1):
        owner = type(optimizer).__name__ + (f" {number}" if number > 1 else "")
        for index, parameter in enumerate(p for group in optimizer.param_groups for p in group["params"]):
            if id(parameter) not in names:
                names[id(parameter)] = f"{owner}'s parameter {index}"
                yield names[id(parameter)], parameter, Kind.PARAMETER
            for key, value in optimizer.state.get(parameter, {}).items():
                number_or_tensor = float(value) if isinstance(value, int) else value
                yield f"{owner}'s {key} of {names[id(parameter)]}", number_or_tensor, Kind.STATE


def _named_tensors(models: Sequence[Model]) -> Iterator[tuple[str, torch.Tensor]]:
    """As in a state dict. Those of any module but the first have its class and number before them."""
    covered: set[torch.nn.Module] = set()
    roots = 0
    for module in (module for model in models for module in model.modules):
        if module not in covered:
            covered.update(module.modules())
            roots += 1
            prefix = f"{type(module).__name__} (model {roots})" if roots > 1 else ""
            yield from module.named_parameters(prefix)
            yield from module.named_buffers(prefix)
