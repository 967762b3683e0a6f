"""The compiler options that a case asks for: its mode, its switches and each `--config KEY=VALUE`."""

import contextlib
from collections.abc import Mapping
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from compilebench.errors import UserError, unknown
from compilebench.records.case import Case
from compilebench.worker import internals


def apply(case: Case) -> None:
    """For the rest of the process, so that any backend which calls Inductor sees them."""
    for option in options(case):
        internals.set_option(*option)


def options(case: Case) -> list[tuple[str, str, Any]]:
    switches = {"freezing": case.freezing, "cpp_wrapper": case.cpp_wrapper}
    wanted = internals.mode_options(case.compile_mode) | {key: True for key, on in switches.items() if on}
    autograd = [("dynamo", "compiled_autograd", True)] * case.compiled_autograd
    return [
        *(("inductor", key, value) for key, value in wanted.items()),
        *autograd,
        *map(parse, case.options),
    ]


def compile_arguments(case: Case, own: Mapping[str, Any]) -> dict[str, Any]:
    """For torch.compile: a script's `own` arguments, with what the case asks for in their place."""
    arguments = dict(own)
    if not case.as_written:
        arguments = {name: value for name, value in own.items() if name not in ("backend", "mode", "options")}
        arguments |= {"backend": case.backend} if case.backend != "inductor" else {}
    asked = {name: getattr(case, name) for name in case.overrides}
    arguments |= {"fullgraph": case.fullgraph} if case.fullgraph or "fullgraph" in asked else {}
    arguments |= {"dynamic": case.dynamic} if "dynamic" in asked else {}
    if arguments.get("backend", "inductor") != "inductor":
        return arguments
    if "compile_mode" in asked or case.compile_mode != "default":
        arguments["mode"] = case.compile_mode
    wanted = options(case.model_copy(update={"compile_mode": "default"}))
    if chosen := (arguments.get("options") or {}) | {k: v for part, k, v in wanted if part == "inductor"}:
        # Torch takes a mode or options, but not both.
        arguments["options"] = internals.mode_options(arguments.pop("mode", None) or "default") | chosen
    return arguments


def parse(option: str) -> tuple[str, str, Any]:
    """The component, the key and the typed value. A key without a component is looked up in each."""
    key, _, text = option.partition("=")
    types = internals.option_types()
    component, _, rest = key.partition(".")
    if rest in types.get(component, ()):
        key = rest
    elif not (component := next((name for name in types if key in types[name]), "")):
        raise unknown("compiler option", key, (name for names in types.values() for name in names))
    kind = types[component][key]
    # An option whose default is None and which has no annotation may be any of these.
    for candidate in (int, float, bool, str) if kind is type(None) else (kind,):
        try:
            return component, key, _typed(candidate, text)
        except (ValidationError, PydanticUserError, TypeError):
            continue
    raise UserError(f"{key} takes {getattr(kind, '__name__', kind)}, and {text!r} is not one.")


def _typed(kind: Any, text: str) -> Any:
    adapter = TypeAdapter(kind)
    with contextlib.suppress(ValidationError):  # numbers, lists and None
        return adapter.validate_json("null" if text == "None" else text)
    return adapter.validate_python(text)
