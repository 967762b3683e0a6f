"""The Python with which a user compiles a model as a case did."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from compilebench.records.case import AOT_INDUCTOR, EXPORT_BACKENDS, Case
from compilebench.worker import internals
from compilebench.worker.compile import compiler_options
from compilebench.worker.compile.regions import CONTAINERS


def compile_code(case: Case, blocks: Sequence[nn.Module], own: Mapping[str, Any] | None = None) -> str:
    """`own` has the arguments that a script gave to its own torch.compile, which the blocks take over."""
    arguments = compiler_options.compile_arguments(case, own or {})
    statements = _statements(case, blocks, [_argument(*pair) for pair in arguments.items()])
    return "\n".join([*_settings(case), *statements])


def own_code(case: Case, own: Mapping[str, Any]) -> str:
    """For a model that has its own torch.compile, with the arguments `own`."""
    arguments = compiler_options.compile_arguments(case, own)
    words = ", ".join(["...", *(_argument(*pair) for pair in arguments.items())])
    advice = "keep it as it is" if arguments == own else "give it these arguments"
    return "\n".join([*_settings(case), f"torch.compile({words})  # your own call: {advice}"])


def _settings(case: Case) -> list[str]:
    wanted = compiler_options.options(case)
    if case.backend == "inductor":  # whose own options are among the arguments
        wanted = [option for option in wanted if option[0] != "inductor"]
    lines = [f"{internals.OPTION_MODULES[part]}.{key} = {value!r}" for part, key, value in wanted]
    if case.varies_shapes and not case.is_script:
        lines.append(internals.MARK_DYNAMIC.format("x", "dim") + "  # for each size of an input that varies")
    return lines


def _argument(name: str, value: Any) -> str:
    if name == "backend" and (callable(value) or ":" in value):
        return f"{name}={getattr(value, '__name__', str(value).rpartition(':')[2])}"
    return f"{name}={value!r}"


def _statements(case: Case, blocks: Sequence[nn.Module], arguments: list[str]) -> list[str]:
    if case.backend == AOT_INDUCTOR:
        return ["torch._inductor.aoti_compile_and_package(torch.export.export(model, inputs))"]
    if case.backend in EXPORT_BACKENDS:
        return [f"model = torch.export.export(model, inputs, strict={case.backend != 'export'}).module()"]
    if not blocks:
        return [f"model = torch.compile({', '.join(['model', *arguments])})"]
    counts, call = Counter(map(type, blocks)), f"block.compile({', '.join(arguments)})"
    names = " and ".join(f"{count} {kind.__name__}" for kind, count in counts.items())
    if not counts.keys().isdisjoint(CONTAINERS):
        return [f"for block in blocks:  # the {names} that repeat", f"    {call}"]
    classes = " | ".join(kind.__name__ for kind in counts)
    return [
        "for block in model.modules():",
        f"    if isinstance(block, {classes}):  # {len(blocks)} of them",
        f"        {call}",
    ]
