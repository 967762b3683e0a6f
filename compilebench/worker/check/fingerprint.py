"""Short stand-ins for what a lane saw, by which another run can tell whether it changed."""

import hashlib

import torch

from compilebench.records.result import Fingerprint
from compilebench.worker.check.runner import Trace
from compilebench.worker.check.tolerances import Baseline
from compilebench.worker.state.snapshot import Key, Role

DIRECTIONS = 4
SAMPLE = 4096  # elements of each output
PRIME = 2**31 - 1


def digest(trace: Trace, changed: list[set[Key]]) -> str:
    """Of every bit that the calls produced or altered."""
    summary = hashlib.sha256()
    for observation, keys in zip(trace, changed, strict=True):
        for key in sorted(keys):
            summary.update(f"{key} {observation[key].form}".encode())
            if (values := observation[key].values) is not None and values.numel():
                flat = values.cpu().flatten().contiguous()
                summary.update(flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy().data)
    return summary.hexdigest()[:16]


def fingerprint(baseline: Baseline) -> Fingerprint | None:
    """Of the first call's floating-point outputs."""
    parts, noise = [], 0.0
    for key, seen in baseline.eager[0].items():
        if (
            key.role is Role.OUTPUT
            and (yardstick := baseline.yardstick((0, key)))
            and seen.values is not None
        ):
            values = seen.values.flatten()[:: seen.values.numel() // SAMPLE | 1].double()
            if len(values) and not yardstick.is_zero():
                # Compressed, so that masked logits of -1e9 do not drown the others.
                values = values.nan_to_num(0, 0, 0).asinh()
                parts.append(values)
                noise += (baseline.limit * yardstick.resolution()) ** 2 * float(values.square().sum())
    if not parts:
        return None
    values = torch.cat(parts)
    # Not from torch's generator, which a torch upgrade may change.
    mixed = torch.arange(1, DIRECTIONS * len(values) + 1) * 48271 % PRIME
    signs = (mixed * mixed % PRIME * mixed % PRIME % 2 * 2 - 1).view(DIRECTIONS, -1)
    return Fingerprint(projections=tuple((signs.double() @ values).tolist()), noise=noise**0.5)
