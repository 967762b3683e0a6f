"""What compilebench measures through private parts of torch, and so may lose on a torch newer than itself."""

from collections.abc import Collection
from enum import StrEnum

UPDATE = "compilebench needs an update for this torch"


class Hook(StrEnum):
    """Each is named for what is lost without it. A verdict needs none of them."""

    PHASES = "compile time"
    COUNTERS = "counts of graphs and graph breaks"
    ALLOCATIONS = "peak memory on a CPU"
    FLOPS = "FLOPs"
    CODE = "the generated code"
    TRACE = "traces of the compiler"
    BISECTOR = "triage's search among the compiler's passes"
    TOOLCHAIN = "the kept toolchain"


def loss(broken: Collection[Hook]) -> str:
    return f"{UPDATE}, and goes without {'; '.join(hook for hook in Hook if hook in broken)}"
