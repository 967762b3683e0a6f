"""The code that a case's compile generated, in a form that is the same on every machine."""

import json
import re
from pathlib import Path
from typing import NamedTuple

FILE = "generated-code"  # in a case's private folder, with a line of JSON for each graph
# What differs between two compiles of one program, and what takes its place.
INCIDENTAL = (
    (re.compile(r"^[ \t]*(?:#|//) (?:AOT ID|kernel path):.*\n", re.MULTILINE), ""),
    (re.compile(r"^(\w+ = None  # .*) [0-9a-f]+$", re.MULTILINE), r"\1"),  # the address of a constant
    (re.compile(r"(?<![\w/.)\]*])/(?:[\w.+@~-]+/)+"), ""),  # the folders in a path
    (re.compile(r" at 0x[0-9a-f]+"), ""),
)
KERNEL = re.compile(r"= async_compile\.\w+\(")
KERNEL_IN_CPP_WRAPPER = re.compile(r'extern "C"\s+void\s+(?:\w+\s+)?cpp_\w+\(|inline void call_triton_\w+\(')


class Graph(NamedTuple):
    code: str
    is_inductors: bool  # otherwise it is the FX graph that the backend was given


class GeneratedCode(NamedTuple):
    text: str
    kernels: int | None  # None if Inductor generated none of it


def append(folder: Path, graph: Graph) -> None:
    """At once, so that the code of a kernel that crashes is kept too."""
    with (folder / FILE).open("a") as file:
        file.write(json.dumps(graph) + "\n")


def take(folder: Path) -> GeneratedCode | None:
    """What a process has appended, apart from a last line that its death cut short."""
    file = folder / FILE
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    file.unlink(missing_ok=True)
    return joined([Graph(*json.loads(line)) for line in lines]) if lines else None


def joined(graphs: list[Graph]) -> GeneratedCode:
    text = "".join(f"# Graph {number}\n{graph.code.strip()}\n\n" for number, graph in enumerate(graphs, 1))
    for pattern, replacement in INCIDENTAL:
        text = pattern.sub(replacement, text)
    counts = [
        len(KERNEL.findall(code) or KERNEL_IN_CPP_WRAPPER.findall(code))
        for code, is_inductors in graphs
        if is_inductors
    ]
    return GeneratedCode(text, sum(counts) if counts else None)
