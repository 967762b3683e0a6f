"""What a run of a model leaves behind for the check."""

import hashlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch

from compilebench.worker.state.snapshot import Key, Observation

CHECKSUMMED = 2**20  # bytes at a time

Trace = list[Observation]  # one for each call
Place = tuple[int, Key]  # a call, and something that a caller could see after it


class Step(NamedTuple):
    """Eager's SGD step after the first call. Every run takes it, then goes on from eager's result."""

    rate: float
    parameters: Observation


@dataclass(frozen=True, eq=False)
class EagerRun:
    """The first eager run, against which all others are measured."""

    trace: Trace
    changed: list[set[Key]]  # what each call produced or altered
    precision: torch.dtype  # that the model computes in
    step: Step | None = None  # in training
    has_data: bool = True  # its inputs hold a tensor or an array
    has_other_data: bool = True  # eager accepted other data than the first call's
    is_constant: bool = False  # it is known to give one result, which may be zeros, whatever its inputs hold
    has_kinks: bool = False  # a gradient flows through a ReLU, a maximum or the like
    drew_random_numbers: bool = False
    own_backends: frozenset[str] = frozenset()  # of the compiled functions that the model itself calls
    generators: bytes = b""  # their state at the end
    is_training: bool = False  # with a step of ours, or of the model's own
    device: str = "cpu"  # that it ran on. What it left behind is in main memory

    def changed_places(self) -> Iterator[Place]:
        return ((call, key) for call, keys in enumerate(self.changed) for key in keys)

    @cached_property
    def digest(self) -> str:
        return digest(self.trace, self.changed)


def digest(trace: Trace, changed: list[set[Key]]) -> str:
    """A hash of every bit that the calls produced or altered."""
    summary = hashlib.sha256()
    for observation, keys in zip(trace, changed, strict=True):
        for key in sorted(keys):
            summary.update(f"{key} {observation[key].form}".encode())
            if (values := observation[key].values) is not None and values.numel():
                flat = values.cpu().flatten().contiguous()
                # Checksums, because SHA-256 of every gradient can take longer than computing them did.
                for piece in flat.as_strided(flat.shape, (1,)).view(torch.uint8).split(CHECKSUMMED):
                    summary.update(zlib.crc32(piece.numpy().data).to_bytes(4))
    return summary.hexdigest()[:16]
