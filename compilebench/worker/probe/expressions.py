"""From the check's name for something to a Python expression that a script can find it by."""

import contextlib
import re
import types
from keyword import iskeyword
from typing import Any

from compilebench.records.result import Mismatch
from compilebench.worker.state.snapshot import find_inputs
from compilebench.worker.state.walk import closure
from compilebench.worker.state.workload import Call

STEP = re.compile(r"""\.[^.\[]+|\[(?:'[^']*'|"[^"]*"|[^\]])*\]""")
DECORATIONS = re.compile(r"^((?:accumulated )?gradient|memory) of | of call \d+$| after an optimizer step$")


def of_wrong(wrong: Mismatch, model: object, call: Call) -> str:
    """In terms of `model`, `args`, `kwargs` and `output`."""
    name = DECORATIONS.sub("", wrong.name)
    root, path = re.findall(r"([^.\[]*)(.*)", name)[0]
    suffix = ".grad" if wrong.role in ("gradient", "stepped") else ""
    if root == "output" and wrong.role in ("output", "earlier", "alias"):
        return within("output", path)
    if any(key.name == root for key in find_inputs(call)):
        place = root.removeprefix("input ")
        return within(f"args[{place}]" if place.isdigit() else f"kwargs[{place!r}]", path) + suffix
    return within("model", "" if name == "the model" else f".{name}", model) + suffix


def within(expression: str, path: str, item: Any = None) -> str:
    """`item` is what `expression` stands for, if it is at hand. A function's variables need it."""
    for step in STEP.findall(path.replace(".[", "[")):
        name, parent, item = step[1:], item, None
        if step.startswith("["):
            expression += step
        elif isinstance(parent, types.FunctionType) and not hasattr(parent, name):
            variables = parent.__globals__ | closure(parent)
            kind = "nonlocals" if name in closure(parent) else "globals"
            expression, item = f"inspect.getclosurevars({expression}).{kind}[{name!r}]", variables.get(name)
        else:
            is_word = name.isidentifier() and not iskeyword(name)
            expression = f"{expression}{step}" if is_word else f"getattr({expression}, {name!r})"
            with contextlib.suppress(Exception):
                item = getattr(parent, name)
    return expression
