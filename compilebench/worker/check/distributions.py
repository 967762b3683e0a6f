"""Compares all that a caller could see, eager and compiled, as distributions over seeds."""

import math
from collections import defaultdict

import torch

from compilebench.worker.check.runner import RunOptions
from compilebench.worker.check.stages import Evidence
from compilebench.worker.check.trace import Place, Trace
from compilebench.worker.compile.compilation import Compilation
from compilebench.worker.state.snapshot import Role, Snapshot

# For each side. If both have one distribution, all of one side's lie beyond the other's once in 20 million.
SAMPLES = 14
# Relative to a tensor's size, a smaller difference may be a tie or rounding that no run has measured.
LEAST_DIFFERENCE, LEAST_IN_INTEGERS = 1e-3, 0.05
FORM, FINITE = "form", "share of finite values"

Figure = tuple[Place, str]
Samples = defaultdict[Figure, list[float | str]]


def difference_in_distribution(evidence: Evidence, compilation: Compilation) -> str:
    """A figure that sets the two sides apart under every seed, in words, or else "".

    More seeds can only bring the sides together, so it stops when no figure is left that sets them apart.
    """
    theirs: Samples = defaultdict(list)
    ours: Samples = defaultdict(list)
    suspects: set[Figure] | None = None
    for seed in range(1, SAMPLES + 1):
        places = None if suspects is None else {place for place, _ in suspects}
        calls = None if places is None else 1 + max(call for call, _ in places)
        for samples, side, offset in ((theirs, None, 0), (ours, compilation, SAMPLES)):
            trace = evidence.runner.record(evidence.eager, RunOptions(calls, reseeding=offset + seed), side)
            for figure, value in _figures(trace, evidence, places).items():
                samples[figure].append(value)
        suspects = {
            each for each in suspects or theirs if _are_apart(ours[each], theirs[each], seed, each, evidence)
        }
        if not suspects:
            return ""
    assert suspects
    figure = min(suspects, key=lambda each: (each[0], each[1] != FORM, each[1] != FINITE, each[1]))
    (call, key), name = figure
    found, expected = (_typical(samples[figure]) for samples in (ours, theirs))
    what = found if name == FORM else f"its {name} is {found}"
    return f"call {call + 1}, {key.name}, over {SAMPLES} seeds: {what}, where eager has {expected}"


def _are_apart(
    ours: list[float | str], theirs: list[float | str], count: int, figure: Figure, evidence: Evidence
) -> bool:
    if len(ours) < count or len(theirs) < count:
        return False
    place, name = figure
    if name == FORM:
        return len(set(theirs)) == 1 and theirs[0] not in ours
    found, expected = (list(map(float, side)) for side in (ours, theirs))
    gap = max(min(found) - max(expected), min(expected) - max(found))
    if name == FINITE or gap <= 0:
        return gap > 0
    tolerance = evidence.tolerances.at(evidence.eager, place)
    if tolerance is None:
        return gap > LEAST_IN_INTEGERS
    rounding = evidence.tolerances.policy.limit_for(evidence.eager.precision) * tolerance.resolution()
    return not tolerance.is_zero() and gap > max(rounding, LEAST_DIFFERENCE)


def _figures(trace: Trace, evidence: Evidence, places: set[Place] | None) -> dict[Figure, float | str]:
    found: dict[Figure, float | str] = {}
    for call, (observation, first) in enumerate(zip(trace, evidence.eager.trace, strict=False)):
        for key, centre in first.items():
            snapshot = observation.get(key)
            # A compiled run leaves out earlier outputs where CUDA graphs may overwrite them.
            if (places is not None and (call, key) not in places) or (
                not snapshot and key.role is Role.EARLIER
            ):
                continue
            found[(call, key), FORM] = snapshot.form if snapshot else "nothing"
            if snapshot and snapshot.form == centre.form:
                found |= {((call, key), name): value for name, value in _statistics(snapshot, centre).items()}
    return found


def _statistics(snapshot: Snapshot, first: Snapshot) -> dict[str, float]:
    """Relative to the size of `first`, which is the first eager run's and so independent of both sides."""
    if snapshot is first:
        return {"distance from an eager run": 0.0}
    if snapshot.values is None or first.values is None or not first.values.numel():
        return {}
    raw = snapshot.values.cpu().double()
    values, centre = (each.nan_to_num(0, 0, 0) for each in (raw, first.values.cpu().double()))
    scale = _size(centre) or 1.0
    values, centre = values / scale, centre / scale
    spread = values - centre
    found = {
        FINITE: float(raw.isfinite().double().mean()),
        "relative mean": float(values.mean()),
        "relative size": _size(values),
        "relative mean absolute value": float(values.abs().mean()),
        "correlation with an eager run": float((values * centre).mean()),
        "distance from an eager run": _size(spread),
    }
    for dim in (dim for dim, length in enumerate(values.shape) if length > 1):
        found[f"noise in the mean along dimension {dim}"] = _size(spread.mean(dim))
    return {name: value for name, value in found.items() if math.isfinite(value)}


def _size(values: torch.Tensor) -> float:
    return float(values.square().mean().sqrt())


def _typical(samples: list[float | str]) -> str:
    return samples[0] if isinstance(samples[0], str) else f"{sum(map(float, samples)) / len(samples):.5g}"
