"""From the text after --backend to something that torch.compile takes."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compilebench.errors import UserError, unknown
from compilebench.measure import internals, loading
from compilebench.target import Target
from compilebench.text import describe

Backend = str | Callable[..., Any]


def resolve(text: str) -> Backend:
    if ":" not in text:
        if text not in internals.registered_backends():
            raise unknown("backend", text, internals.registered_backends())
        return text
    try:
        backend = loading.function(text)
    except (Exception, SystemExit) as error:
        raise UserError(f"cannot load backend {text}: {describe(error)}") from error
    if not callable(backend):
        raise UserError(f"backend {text} is a {type(backend).__name__}, not a function.")
    return backend  # type: ignore[no-any-return]


def uses_inductor(text: str) -> bool:
    """Whether Inductor's one-off costs should be paid before this backend's compiles are timed."""
    backend = resolve(text)
    if isinstance(backend, str):
        backend = internals.registered_backend(text)
        if getattr(backend, "__module__", "").startswith("torch."):
            return text == "inductor"
    target = Target.parse(text)
    file = target.path if target else getattr(inspect.getmodule(backend), "__file__", None)
    return bool(file and b"inductor" in Path(file).read_bytes())
