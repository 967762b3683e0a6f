"""The warnings that a run raises, so that a backend's reach the row."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

from compilebench.worker.internals import dynamo

MOST_NOTED = 3
# These are about a library's future, and not about this run.
UNRELATED = (DeprecationWarning, PendingDeprecationWarning, FutureWarning, ImportWarning, ResourceWarning)


@contextlib.contextmanager
def collected() -> Iterator[list[str]]:
    """Fills with the first line of each. They are still shown."""
    texts: list[str] = []
    show = warnings.showwarning

    def keep(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if not issubclass(category, UNRELATED):
            texts.append(str(message).strip().partition("\n")[0])
        show(message, category, *place)

    with warnings.catch_warnings():  # within which a warning is shown even if it has been before
        warnings.showwarning = dynamo.untraced(keep)
        yield texts


def notes(compiled: list[str], eager: list[str]) -> list[str]:
    new = [text for text in dict.fromkeys(compiled) if text not in eager]
    return [f"the compiler warned: {text}" for text in new[:MOST_NOTED]]
