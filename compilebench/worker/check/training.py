"""The backward pass and the optimizer step, the same in every run of a case."""

import math
import zlib

import torch

from compilebench.worker.state.snapshot import Found, Key

STEP = 1e-3  # how far the checked step moves the parameters, relative to their norm
LARGEST_WEIGHT = 256  # more could overflow float16

Use = tuple[tuple[object, ...], torch.device, torch.dtype]  # a gradient's key, and where it is needed


class UpstreamGradients:
    """A random gradient for each output. A mean's is constant, and hides any fault that permutes it."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._drawn: dict[tuple[object, ...], torch.Tensor] = {}
        self._latest: list[Use] = []
        self._prepared: dict[Use, torch.Tensor] = {}

    def prepare(self) -> None:
        """Make now the copies that the latest backward pass took, so that the next one copies nothing."""
        self._prepared = {use: self._copy(use) for use in self._latest}

    def backward(self, outputs: Found, call: int) -> bool:
        """Whether there was anything to differentiate."""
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
        return self._drawn[key].to(device, dtype, copy=True)

    def _draw(self, label: str, root: torch.Tensor, largest: int) -> tuple[object, ...]:
        """Returns the key under which it is kept."""
        key = label, root.shape, root.is_complex(), largest
        if key not in self._drawn:
            generator = torch.Generator().manual_seed(zlib.crc32(label.encode()))
            shape = (*root.shape, 2) if root.is_complex() else root.shape
            # In sixteenths, which every float type holds exactly, and never zero.
            drawn = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
            drawn = (drawn * 8).floor().add(0.5) / 8
            # Each output weighs about the same, or a loss would be lost beside a million logits.
            drawn *= min(LARGEST_WEIGHT, 2 ** int(math.log2(max(largest, 1) / max(root.numel(), 1)) / 2))
            self._drawn[key] = torch.view_as_complex(drawn) if root.is_complex() else drawn
        return key


def trainable(found: Found) -> dict[Key, torch.Tensor]:
    """The tensors that collect a gradient, each under its first name."""
    leaves: dict[int, tuple[Key, torch.Tensor]] = {}
    for key, item in found.items():
        if torch.is_tensor(item) and item.requires_grad and item.is_leaf:
            leaves.setdefault(id(item), (key, item))
    return dict(leaves.values())


def step_rate(parameters: list[torch.Tensor]) -> float:
    slope = _norm([parameter.grad for parameter in parameters if parameter.grad is not None])
    return STEP * _norm(parameters) / slope if slope else 0.0


def _norm(tensors: list[torch.Tensor]) -> float:
    dense = (tensor.detach().to_dense().abs().cpu() for tensor in tensors)
    norms = (float(torch.linalg.vector_norm(tensor, dtype=torch.float64)) for tensor in dense)
    return math.hypot(*filter(math.isfinite, norms))
