"""Is torch.compile right, how much faster is it, and how long does it take to compile?"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from compilebench.measure.api import check

__all__ = ["check"]


def __getattr__(name: str) -> Any:
    # Deferred so that the command line, which imports this package, never imports torch.
    if name == "check":
        from compilebench.measure.api import check

        return check
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
