"""Is torch.compile right, how much faster is it, and how long does it take to compile?"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from compilebench.runs.frame import load
    from compilebench.worker.api import check

__all__ = ["check", "load"]


def __getattr__(name: str) -> Any:
    # Deferred so that the command line, which imports this package, never imports torch or pandas.
    if name == "check":
        from compilebench.worker.api import check

        return check
    if name == "load":
        from compilebench.runs.frame import load

        return load
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
