"""A run of operators from one of Dynamo's graphs, as a workload on the values that it really receives."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile
from keyword import iskeyword
from traceback import FrameSummary
from typing import Any

import torch
from torch import fx

from compilebench.records.case import Case
from compilebench.text import one_line, source_line
from compilebench.worker import internals
from compilebench.worker.check.calls import autocasting
from compilebench.worker.internals import dynamo
from compilebench.worker.probe.replay import replay
from compilebench.worker.state.tensors import Copier
from compilebench.worker.state.workload import Call, Workload

FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)')
DYNAMOS_PREFIXES = re.compile(r"^l_(self_)?|(modules|parameters|buffers)_|_$")


@dataclass
class Captured:
    module: fx.GraphModule
    calls: list[tuple[Any, ...]] = field(default_factory=list)

    @property
    def operators(self) -> list[fx.Node]:
        return [node for node in self.module.graph.nodes if node.op.startswith("call_")]


def outline(workload: Workload, case: Case) -> list[list[tuple[str, str]]]:
    """For each graph, the name and the source line of each operator."""
    return [
        [(_name(node), _source(node, workload.model)) for node in graph.operators]
        for graph in _capture(workload, case)
    ]


def sliced(workload: Workload, case: Case, index: int, start: int, stop: int) -> Workload:
    captured = _capture(workload, case, index)[index]
    kept = captured.operators[start:stop]
    inside = set(kept)
    needed = list(dict.fromkeys(used for node in kept for used in node.all_input_nodes if used not in inside))
    graph = fx.Graph()
    fed = [node for node in needed if node.op != "get_attr"]
    copies = {node: graph.placeholder(_input_name(node)) for node in fed}
    for placeholder in copies.values():
        placeholder.target = placeholder.name  # which, unlike the name asked for, is unique
    for node in (*(node for node in needed if node.op == "get_attr"), *kept):
        copies[node] = graph.node_copy(node, copies.__getitem__)
        copies[node].meta = {}
    graph.output(tuple(copies[node] for node in kept if any(user not in inside for user in node.users)))
    calls = (_values_before(kept[0], fed, captured.module, call, case) for call in captured.calls)
    return Workload(fx.GraphModule(captured.module, graph), tuple(calls), varied=True)


def _capture(workload: Workload, case: Case, with_inputs: int | None = None) -> list[Captured]:
    graphs: list[Captured] = []
    parameters: dict[int, torch.Tensor] = {}  # copied once for all the calls

    def backend(module: fx.GraphModule, _: object) -> Callable[..., Any]:
        is_wanted, captured = len(graphs) == with_inputs, Captured(module)
        graphs.append(captured)

        def run(*values: Any) -> Any:
            copier = Copier()

            def copy(tensor: torch.Tensor) -> torch.Tensor:
                if not isinstance(tensor, torch.nn.Parameter):
                    return copier(tensor)
                if id(tensor) not in parameters:
                    parameters[id(tensor)] = copier(tensor)
                return parameters[id(tensor)]

            if is_wanted:
                captured.calls.append(internals.tree_map_only(torch.Tensor, copy, values))
            return module(*values)

        return run

    dynamo.reset()
    replay(workload, case, lambda model: torch.compile(model, backend=backend))
    dynamo.reset()
    return graphs


def _values_before(
    first: fx.Node, wanted: list[fx.Node], module: fx.GraphModule, call: tuple[Any, ...], case: Case
) -> Call:
    """What the nodes hold when the graph is about to run `first`."""
    copier = Copier()

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        return tensor if isinstance(tensor, torch.nn.Parameter) else copier(tensor)

    interpreter = fx.Interpreter(module, garbage_collect_values=False)
    values = interpreter.env = dict(zip(module.graph.find_nodes(op="placeholder"), call, strict=True))
    with torch.set_grad_enabled(case.training), autocasting(case):
        for node in takewhile(lambda node: node is not first, module.graph.nodes):
            if node not in values:
                values[node] = interpreter.run_node(node)
    return Call(internals.tree_map_only(torch.Tensor, copy, tuple(values[node] for node in wanted)), {})


def _input_name(node: fx.Node) -> str:
    name = DYNAMOS_PREFIXES.sub("", node.name)
    return name if name.isidentifier() and name != "self" and not iskeyword(name) else f"input_{name}"


def _name(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _source(node: fx.Node, model: object) -> str:
    if frames := FRAME.findall(node.stack_trace or ""):
        return one_line(source_line(FrameSummary(frames[-1][0], int(frames[-1][1]), "")))
    # Dynamo leaves out the frames of torch's own modules.
    kinds: list[Any] = [type(model), *(kind for _, kind in node.meta.get("nn_module_stack", {}).values())]
    try:
        forward = inspect.unwrap(kinds[-1].forward)
        lines, first = inspect.getsourcelines(forward)
    except (AttributeError, OSError, TypeError):
        return ""
    offset = next((at for at, line in enumerate(lines) if f"{_name(node)}(" in line), 0)
    return one_line(source_line(FrameSummary(forward.__code__.co_filename, first + offset, "")))
