"""From the text after --backend to something that torch.compile takes."""

import inspect
from collections.abc import Callable
from pathlib import Path
from types import MappingProxyType
from typing import Any

from compilebench.errors import UserError, unknown
from compilebench.records.case import EXPORT_BACKENDS
from compilebench.records.target import Target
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


def uses_inductor(text: str) -> bool:
    """Whether Inductor's one-off costs should be paid before this backend's compiles are timed."""
    backend = resolve(text)
    if isinstance(backend, Exporter):
        return backend.ahead_of_time
    if is_torchs(text):
        return text == "inductor"
    if isinstance(backend, str):
        backend = internals.registered_backend(text)
    target = Target.parse(text)
    file = target.path if target else getattr(inspect.getmodule(backend), "__file__", None)
    return bool(file and b"inductor" in Path(file).read_bytes())
