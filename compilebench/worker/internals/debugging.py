"""The private names of torch's aids to debugging: its compiler bisector and its structured trace."""

import contextlib
import logging
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from unittest import mock

from compilebench.text import redact


@contextlib.contextmanager
def switched_off(subsystem: str, enabled: Collection[str]) -> Iterator[dict[str, None]]:
    """Skip a subsystem's passes, lowerings or decompositions. Yields their names, in the order met."""
    from torch._inductor.compiler_bisector import CompilerBisector

    met: dict[str, None] = {}

    def disable(backend: str, asking: str, describe: Callable[[], str] | None = None) -> bool:
        if asking != subsystem or not describe:
            return False
        text = describe()
        overload = re.search(r"op='(.*?)'", text)
        name = overload[1] if overload else re.sub(r"_\d+$", "", text)  # a node's name ends in a count
        met[name] = None
        return name not in enabled

    with mock.patch.multiple(CompilerBisector, disable_subsystem=disable, bisection_enabled=True):
        yield met


@contextlib.contextmanager
def tracing(file: Path) -> Iterator[None]:
    """Write what TORCH_TRACE would."""
    from torch._logging import _internal, structured

    file.parent.mkdir(exist_ok=True)
    handler = logging.FileHandler(file, "w", encoding="utf-8")
    handler.setFormatter(_internal.TorchLogsFormatter(trace=True))
    handler.addFilter(_has_no_secret)
    structured.INTERN_TABLE.clear()  # the file names that a trace has already given
    structured.DUMPED_FILES.clear()
    with contextlib.closing(handler), mock.patch.object(_internal.trace_log, "handlers", [handler]):
        yield


def _has_no_secret(record: logging.LogRecord) -> bool:
    """A record is kept or left out whole, since its payload has a checksum."""
    text = f"{getattr(record, 'metadata', '')} {getattr(record, 'payload', '')}"
    return redact(text) == text
