"""Which part of the compiler a failure comes from."""

from types import MappingProxyType

from compilebench.records.case import AOT_INDUCTOR, EXPORT_BACKENDS
from compilebench.records.hooks import Hook, loss
from compilebench.triage.diagnosis import CAUSE, STAGE, Diagnosis
from compilebench.triage.search import Search, is_cured

EAGER, DYNAMO, DECOMPOSITIONS, INDUCTOR = "eager", "Dynamo", "decompositions", "Inductor"
OWN = "the model's own torch.compile"
# Each backend does what the one before it does, and one stage more.
EARLIER_STAGES = MappingProxyType(
    {"eager": DYNAMO, "aot_eager": "AOTAutograd", "aot_eager_decomp_partition": DECOMPOSITIONS}
)
OTHER_STAGES = MappingProxyType(
    {"inductor": INDUCTOR, **dict.fromkeys(EXPORT_BACKENDS, "torch.export"), AOT_INDUCTOR: "AOTInductor"}
)
# The subsystems of torch's compiler bisector, and what to call one step of each.
INDUCTOR_SUBSYSTEMS = MappingProxyType(
    {
        "pre_grad_passes": "pre-grad pass",
        "joint_graph_passes": "joint-graph pass",
        "post_grad_passes": "post-grad pass",
        "lowerings": "lowering of",
    }
)
GRAPH_CACHE = "graph cache"  # no subsystem, but the bisector bypasses it whatever else it switches off
AOT_SUBSYSTEMS = MappingProxyType({"decomposition": "decomposition of"})


def find_stage(search: Search, diagnosis: Diagnosis) -> str:
    """Returns the first backend that shows the failure."""
    own, ordered = search.smallest.case.backend, list(EARLIER_STAGES)
    earlier = ordered[: ordered.index(own)] if own in ordered else ordered
    if own in EXPORT_BACKENDS:
        earlier = ["export"] * (own == AOT_INDUCTOR)
    found = search.failing(search.smallest.configured(backend=backend) for backend in earlier)
    backend = found.trial.case.backend if found else own
    stage = {**EARLIER_STAGES, **OTHER_STAGES}.get(backend, "the backend")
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
    subsystems = AOT_SUBSYSTEMS if EARLIER_STAGES.get(backend) == DECOMPOSITIONS else INDUCTOR_SUBSYSTEMS
    if subsystems is INDUCTOR_SUBSYSTEMS and (backend in EARLIER_STAGES or not uses_inductor):
        return None
    if Hook.BISECTOR in search.prober.session.broken:
        diagnosis.note(CAUSE, f"not found: {loss({Hook.BISECTOR})}")
        return None
    cured = search.prober.first((trial.cut(subsystem=name) for name in (GRAPH_CACHE, *subsystems)), is_cured)
    if cured and cured.trial.probe.subsystem == GRAPH_CACHE:
        diagnosis.cause += (GRAPH_CACHE,)
        diagnosis.note(CAUSE, f"the {GRAPH_CACHE}: it is gone when that is bypassed")
        return None
    if not cured or not cured.process.learned:
        diagnosis.note(CAUSE, f"not found: switching off each of {', '.join(subsystems)} does not cure it")
        return None
    subsystem, steps = cured.trial.probe.subsystem, tuple(cured.process.learned)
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
