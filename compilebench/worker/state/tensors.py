"""Copies of tensors that keep their strides and their overlaps, and other facts about storage."""

from collections.abc import Callable, Iterable

import torch
from torch.nn.parameter import is_lazy

Retype = Callable[[torch.dtype], torch.dtype]


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether a tensor is nothing but sizes and strides over a storage."""
    return (
        type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_meta)
        and not (tensor.is_conj() or tensor.is_neg())
    )


def storage_bytes(tensors: Iterable[torch.Tensor]) -> int:
    storages = (tensor.untyped_storage() for tensor in tensors if not is_lazy(tensor) and is_plain(tensor))
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def extent(tensor: torch.Tensor) -> tuple[int, int] | None:
    """The addresses from a tensor's first byte to past its last."""
    if not is_plain(tensor) or not tensor.numel():
        return None
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + span * tensor.element_size()


def unexpanded(tensor: torch.Tensor) -> torch.Tensor:
    """The part of a tensor that can be written to: one slice of each expanded dimension."""
    return tensor[tuple(slice(None) if stride else slice(1) for stride in tensor.stride())]


class Copier:
    """Copies tensors a storage at a time, so that views of one storage stay views of one storage."""

    def __init__(
        self, retype: Retype = lambda dtype: dtype, device: str | None = None, channels_last: bool = False
    ) -> None:
        self._retype = retype
        self._device = device
        self._channels_last = channels_last
        self._copies: dict[tuple[int, torch.dtype], tuple[torch.Tensor, torch.Tensor]] = {}

    def data(self, tensor: torch.Tensor) -> torch.Tensor:
        source, dtype = tensor.detach(), self._retype(tensor.dtype)
        if not is_plain(source) or not source.numel():
            return source.to(self._device, dtype, copy=True)
        if self._channels_last and source.dim() == 4:
            return source.to(self._device, dtype, copy=True, memory_format=torch.channels_last)
        storage = source.untyped_storage()
        key = storage.data_ptr(), source.dtype
        if key not in self._copies:
            whole = source.as_strided((storage.nbytes() // source.element_size(),), (1,), 0)
            # The source is held too, so that its address is not given to another storage.
            self._copies[key] = whole, whole.to(self._device, dtype, copy=True)
        return (
            self._copies[key][1].as_strided(source.shape, source.stride(), source.storage_offset()).detach()
        )

    def __call__(self, tensor: torch.Tensor) -> torch.Tensor:
        if isinstance(tensor, torch.nn.Parameter):
            return torch.nn.Parameter(self.data(tensor), tensor.requires_grad)
        duplicate = self.data(tensor).requires_grad_(tensor.requires_grad)
        vars(duplicate).update({**vars(tensor), **vars(duplicate)})  # the user's own dynamic marks, say
        return duplicate
