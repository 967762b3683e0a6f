"""Which part of the compiler a failure comes from."""

from types import MappingProxyType

from compilebench.records.case import AOT_INDUCTOR, EXPORT_BACKENDS
from compilebench.records.hooks import Hook, loss
from compilebench.triage.diagnosis import CAUSE, STAGE, Diagnosis
from compilebench.triage.search import Search, is_cured

EAGER, DYNAMO, DECOMPOSITIONS, INDUCTOR = "eager", "Dynamo", "decompositions", "Inductor"
OWN = "the model's own torch.compile"
# Each backend does what the one before it does, and one stage more.
LADDER = MappingProxyType(
    {"eager": DYNAMO, "aot_eager": "AOTAutograd", "aot_eager_decomp_partition": DECOMPOSITIONS}
)
OTHER_STAGES = MappingProxyType(
    {"inductor": INDUCTOR, **dict.fromkeys(EXPORT_BACKENDS, "torch.export"), AOT_INDUCTOR: "AOTInductor"}
)
# The subsystems of torch's compiler bisector, and what to call one step of each.
INDUCTORS = MappingProxyType(
    {
        "pre_grad_passes": "pre-grad pass",
        "joint_graph_passes": "joint-graph pass",
        "post_grad_passes": "post-grad pass",
        "lowerings": "lowering of",
    }
)
GRAPH_CACHE = "graph cache"  # no subsystem, but the bisector bypasses it whatever else it switches off
DECOMPOSERS = MappingProxyType({"decomposition": "decomposition of"})


def find_stage(search: Search, diagnosis: Diagnosis) -> str:
    """Returns the first backend that shows the failure."""
    own, rungs = search.smallest.case.backend, list(LADDER)
    earlier = rungs[: rungs.index(own)] if own in rungs else rungs
    if own in EXPORT_BACKENDS:
        earlier = ["export"] * (own == AOT_INDUCTOR)
    found = search.failing(search.smallest.configured(backend=backend) for backend in earlier)
    backend = found.trial.case.backend if found else own
    stage = {**LADDER, **OTHER_STAGES}.get(backend, "the backend")
    spared = earlier[: earlier.index(backend)] if found else earlier
    evidence = f"backend {backend} shows it" + (f", and {spared[-1]} does not" if spared else "")
    diagnosis.cause = (stage,)
    diagnosis.note(STAGE, f"{stage}: {evidence}")
    return backend


def find_step(
    search: Search, diagnosis: Diagnosis, backend: str, uses_inductor: bool
) -> tuple[str, str] | None:
    """The subsystem without which the failure is gone, and the first step of it that brings it back."""
    trial = search.smallest.configured(backend=backend)
    subsystems = DECOMPOSERS if LADDER.get(backend) == DECOMPOSITIONS else INDUCTORS
    if subsystems is INDUCTORS and (backend in LADDER or not uses_inductor):
        return None
    if Hook.BISECTOR in search.prober.broken:
        diagnosis.note(CAUSE, f"not found: {loss({Hook.BISECTOR})}")
        return None
    cured = search.prober.first((trial.cut(subsystem=name) for name in (GRAPH_CACHE, *subsystems)), is_cured)
    if cured and cured.trial.probe.subsystem == GRAPH_CACHE:
        diagnosis.cause += (GRAPH_CACHE,)
        diagnosis.note(CAUSE, f"the {GRAPH_CACHE}: it is gone when that is bypassed")
        return None
    if not cured or not cured.learned:
        diagnosis.note(CAUSE, f"not found: switching off each of {', '.join(subsystems)} does not cure it")
        return None
    subsystem, steps = cured.trial.probe.subsystem, tuple(cured.learned)
    # A step may only come up once another has run, so all of those listed are not known to fail.
    count = search.least(
        range(1, len(steps) + 2), lambda count: cured.trial.cut(enabled=steps[:count]), keep=False
    )
    if count > len(steps):
        diagnosis.note(CAUSE, f"somewhere in {subsystem}")
        return None
    diagnosis.cause += (steps[count - 1],)
    diagnosis.note(CAUSE, f"the {subsystems[subsystem]} {steps[count - 1]}")
    return subsystem, steps[count - 1]
