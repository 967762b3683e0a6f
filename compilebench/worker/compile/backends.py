"""From the text after --backend to something that torch.compile takes."""

from collections.abc import Callable
from types import MappingProxyType
from typing import Any

from compilebench.errors import UserError, unknown
from compilebench.records.case import EXPORT_BACKENDS
from compilebench.text import describe
from compilebench.worker import internals, loading
from compilebench.worker.compile.export import Exporter

Backend = str | Exporter | Callable[..., Any]

EXPORTERS = MappingProxyType(
    dict(zip(EXPORT_BACKENDS, (Exporter(), Exporter(strict=True), Exporter(ahead_of_time=True)), strict=True))
)


def resolve(text: str) -> Backend:
    if text in EXPORTERS:
        return EXPORTERS[text]
    if ":" not in text:
        if text not in internals.registered_backends():
            raise unknown("backend", text, [*internals.registered_backends(), *EXPORTERS])
        return text
    try:
        backend = loading.function(text)
    except (Exception, SystemExit) as error:
        raise UserError(f"cannot load backend {text}: {describe(error)}") from error
    if not callable(backend):
        raise UserError(f"backend {text} is a {type(backend).__name__}, not a function.")
    return backend  # type: ignore[no-any-return]


def is_torchs(text: str) -> bool:
    if ":" in text or text in EXPORTERS:
        return text in EXPORTERS
    return getattr(internals.registered_backend(text), "__module__", "").startswith("torch.")


def debugging() -> tuple[str, ...]:
    """Torch's own backends that are not meant to generate code."""
    exporters = (name for name, exporter in EXPORTERS.items() if not exporter.ahead_of_time)
    return (*exporters, *internals.debugging_backends())


def uses_inductor(text: str) -> bool | None:
    """None for a backend that is not torch's own, because only calling it would show."""
    backend = resolve(text)
    if isinstance(backend, Exporter):
        return backend.ahead_of_time
    return text == "inductor" if is_torchs(text) else None
