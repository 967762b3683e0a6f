"""The backward pass and the optimizer step, the same in every run of a case."""

import contextlib
import math
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from compilebench.worker import devices, internals
from compilebench.worker.check.distance import pieces
from compilebench.worker.check.trace import Step
from compilebench.worker.internals.dynamo import untraced
from compilebench.worker.state.snapshot import Found, Key, Observation, Role, find_state, observe

# Autograd's nodes for the operators whose gradient jumps where an input changes sign, or overtakes another.
KINKED_NODE = re.compile(
    r"(Relu|LeakyRelu|Prelu|Rrelu|Threshold|Hard(tanh|swish|sigmoid)|(Adaptive)?MaxPool).*"
)
ACCUMULATED = "accumulated gradient of "
LARGEST_WEIGHT = 256  # more could overflow float16
PERIOD = 1_048_573  # elements, after which a gradient repeats. A prime, so that it lines up with no dimension

Use = tuple[tuple[object, ...], torch.device, torch.dtype]  # a gradient's key, and where it is needed


class UpstreamGradients:
    """A random gradient for each output. A mean's is constant, and hides any fault that permutes it."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._drawn: dict[tuple[object, ...], tuple[torch.Tensor, torch.Size]] = {}  # a period, and the shape
        self._latest: list[Use] = []
        self._prepared: dict[Use, torch.Tensor] = {}

    def prepare(self) -> None:
        """Make now the copies that the latest backward pass took, so that the next one copies nothing."""
        self._prepared = {use: self._copy(use) for use in self._latest}

    def backward(self, outputs: Found, call: int) -> bool:
        """Returns whether there was anything to differentiate."""
        pairs = self.for_roots(outputs, call).values()
        if pairs:
            torch.autograd.backward([root for root, _ in pairs], [gradient for _, gradient in pairs])
        return bool(pairs)

    def for_roots(self, outputs: Found, call: int) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
        """Each output that requires grad, by name, with its gradient."""
        roots = {
            key.name: item for key, item in outputs.items() if torch.is_tensor(item) and item.requires_grad
        }
        largest = max((root.numel() for root in roots.values()), default=0)
        self._latest = [
            (self._draw(f"{self._seed} {call} {name}", root, largest), root.device, root.dtype)
            for name, root in roots.items()
        ]
        gradients = (
            self._prepared.pop(use) if use in self._prepared else self._copy(use) for use in self._latest
        )
        return dict(zip(roots, zip(roots.values(), gradients, strict=True), strict=True))

    def _copy(self, use: Use) -> torch.Tensor:
        """A compiled backward may write to the gradient that it is given."""
        key, device, dtype = use
        period, shape = self._drawn[key]
        repeats = math.ceil(shape.numel() / PERIOD)
        with internals.without_dispatch_modes():
            return period.to(device, dtype).repeat(repeats)[: shape.numel()].view(shape).detach()

    def _draw(self, label: str, root: torch.Tensor, largest: int) -> tuple[object, ...]:
        """Returns the key under which it is kept."""
        key = label, root.shape, root.is_complex(), largest
        if key not in self._drawn:
            with internals.without_dispatch_modes():
                generator = torch.Generator().manual_seed(zlib.crc32(label.encode()))
                count = min(root.numel(), PERIOD)
                shape = (count, 2) if root.is_complex() else (count,)
                # In sixteenths, which every float type holds exactly, and never zero.
                drawn = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
                drawn = (drawn * 8).floor().add(0.5) / 8
                # Each output weighs about the same, or a loss would be lost beside a million logits.
                drawn *= min(LARGEST_WEIGHT, 2 ** int(math.log2(max(largest, 1) / max(root.numel(), 1)) / 2))
                period = torch.view_as_complex(drawn) if root.is_complex() else drawn
                self._drawn[key] = period.to(root.device), root.shape
        return key


def trainable(found: Found) -> dict[Key, torch.Tensor]:
    """The tensors that collect a gradient, each under its first name."""
    leaves: dict[int, tuple[Key, torch.Tensor]] = {}
    for key, item in found.items():
        if torch.is_tensor(item) and item.requires_grad and item.is_leaf:
            leaves.setdefault(id(item), (key, item))
    return dict(leaves.values())


def gradients(leaves: dict[Key, torch.Tensor]) -> Found:
    return {Key(Role.GRADIENT, f"gradient of {key.name}"): leaf.grad for key, leaf in leaves.items()}


def take_gradients(leaves: dict[Key, torch.Tensor], keep: Callable[[Found], Observation]) -> Observation:
    """Record each gradient and clear it, so that its memory serves for the record of the next."""
    observation: Observation = {}
    for key, leaf in leaves.items():
        observation |= keep(gradients({key: leaf}))
        leaf.grad = None
    return observation


@contextlib.contextmanager
def accumulated_gradients(model: object) -> Iterator[Observation]:
    """Fills with each gradient as the model's own backward pass leaves it, before the model clears it."""
    found: Observation = {}

    def keep(key: Key, leaf: torch.Tensor) -> None:
        found.update(observe({Key(Role.GRADIENT, f"{ACCUMULATED}{key.name}"): leaf.grad}))

    with contextlib.ExitStack() as stack:
        for key, leaf in trainable(find_state(model)).items():
            stack.enter_context(leaf.register_post_accumulate_grad_hook(partial(untraced(keep), key)))
        yield found


def accumulated_in(observation: Observation) -> Observation:
    return {key: each for key, each in observation.items() if key.name.startswith(ACCUMULATED)}


def has_kinks(outputs: Found) -> bool:
    """True if a gradient flows through a ReLU or the like, be it a module or a function."""
    return any(KINKED_NODE.fullmatch(node.name()) for node in autograd_nodes(outputs))


def autograd_nodes(outputs: Found) -> Iterator[Any]:
    pending = [item.grad_fn for item in outputs.values() if torch.is_tensor(item) and item.grad_fn]
    seen = set(pending)
    while pending:
        yield (node := pending.pop())
        earlier = {each for each, _ in node.next_functions if each} - seen
        seen |= earlier
        pending += earlier


@torch.no_grad()
def take_step(
    state: Found, eager: Step | None, size: float, keep: Callable[[Found], Observation]
) -> tuple[Step, Observation]:
    """Take an SGD step and record its result. Then go on from eager's parameters, unless this run is eager's.

    If each run kept its own, they would drift apart, and later calls would compare different models.
    """
    parameters = trainable(state)
    if eager:
        rate = eager.rate
    else:
        slope = _norm([each.grad for each in parameters.values() if each.grad is not None])
        rate = size * _norm(list(parameters.values())) / slope if slope else 0.0
    if parameters:
        torch.optim.SGD(parameters.values(), lr=rate).step()
    stepped = keep(
        {Key(Role.STEPPED, f"{key.name} after an optimizer step"): each for key, each in parameters.items()}
    )
    for key, parameter in parameters.items():
        if eager and key in eager.parameters and (values := eager.parameters[key].values) is not None:
            (torch.view_as_real(parameter) if parameter.is_complex() else parameter).copy_(values)
    return eager or Step(rate, dict(zip(parameters, stepped.values(), strict=True))), stepped


def _norm(tensors: list[torch.Tensor]) -> float:
    def norm(tensor: torch.Tensor) -> float:
        real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        wide = (piece.double() for piece in pieces(real.reshape(-1)))
        return math.sqrt(sum(float(piece.dot(piece)) for piece in wide))

    norms = (devices.computed(str(tensor.device), norm, tensor.detach().to_dense()) for tensor in tensors)
    return math.hypot(*filter(math.isfinite, norms))
