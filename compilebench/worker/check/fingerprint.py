"""A few numbers that stand for eager's output, by which `compare` can tell if an upgrade changed it."""

import torch

from compilebench.records.result import Fingerprint
from compilebench.worker.check.tolerances import Tolerances
from compilebench.worker.check.trace import EagerRun
from compilebench.worker.state.snapshot import Role

DIRECTIONS = 4
SAMPLE = 4096  # elements of each output
PRIME = 2**31 - 1


def fingerprint(eager: EagerRun, tolerances: Tolerances) -> Fingerprint | None:
    """It covers the first call's floating-point outputs."""
    parts, noise, limit = [], 0.0, tolerances.policy.limit_for(eager.precision)
    for key, snapshot in eager.trace[0].items():
        tolerance = tolerances.at(eager, (0, key)) if key.role is Role.OUTPUT else None
        if tolerance and not tolerance.is_zero() and snapshot.values is not None:
            values = snapshot.values.flatten()[:: snapshot.values.numel() // SAMPLE | 1].double()
            # Compressed, so that masked logits of -1e9 do not drown the others.
            parts.append(values.nan_to_num(0, 0, 0).asinh())
            noise += (limit * tolerance.resolution()) ** 2 * float(parts[-1].square().sum())
    if not parts:
        return None
    values = torch.cat(parts)
    # Not from torch's generator, which a torch upgrade may change.
    mixed = torch.arange(1, DIRECTIONS * len(values) + 1) * 48271 % PRIME
    signs = (mixed * mixed % PRIME * mixed % PRIME % 2 * 2 - 1).view(DIRECTIONS, -1)
    return Fingerprint(projections=tuple((signs.double() @ values).tolist()), noise=noise**0.5)
