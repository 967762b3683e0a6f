"""Writes a script that shows a failure with torch and the model's own library alone."""

import re
import shutil
import sys
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import torch
from torch import fx

from compilebench.records import failures, protocol
from compilebench.records.case import AOT_INDUCTOR, EXPORT_BACKENDS, Case
from compilebench.records.environment import result_variables
from compilebench.records.protocol import MODEL_COPY, SCRIPT, TENSORS
from compilebench.records.result import Result, Status
from compilebench.records.target import Target
from compilebench.text import redact
from compilebench.worker import internals, tf32
from compilebench.worker.check import edges, refusal
from compilebench.worker.check.calls import autocast_dtype, autocasting
from compilebench.worker.check.first_run import RefusedCallError, first_eager_run
from compilebench.worker.check.runner import Runner
from compilebench.worker.check.second_weights import with_second_weights
from compilebench.worker.check.trace import EagerRun
from compilebench.worker.compile import compiler_options
from compilebench.worker.internals import dynamo
from compilebench.worker.probe import expressions
from compilebench.worker.probe.literals import Literals, UnwritableError
from compilebench.worker.state import inputs
from compilebench.worker.state.snapshot import find_outputs
from compilebench.worker.state.tensors import Copier
from compilebench.worker.state.walk import is_users
from compilebench.worker.state.workload import Workload

BEFORE_PYTHON_STARTS = ("PYTHON", "LD_", "GLIBC_", "MALLOC_")  # variables that a script cannot set for itself
OPENING = re.compile(r"[^#<]{0,60}")  # of a reason's gist: the part that is there whatever the sizes
FREED = re.compile(r";  [\w =]+ = None$", re.MULTILINE)


def write(
    folder: Path, failure: Result, workload: Workload, place: str, case: Case, task: protocol.Measure
) -> None:
    """`place` is the expression for the workload's model within the whole one."""
    if failure.status is Status.FAIL_ACCURACY and not failure.wrong:
        raise UnwritableError("the fault shows only in statistics over many seeds")
    try:
        runner, eager, _ = first_eager_run(Runner(case, workload))
    except RefusedCallError as refused:
        runner, eager = refused.runner, refusal.accepted_calls(refused)
    steps = _steps(runner, failure)
    calls = [each.workload.calls[index] for each, index in steps]
    is_graph = bool(task.probe and task.probe.graph is not None)
    target = None if is_graph else Target.parse(task.entry.build)
    is_copied = target is not None and target.package_root() == target.path.parent
    literals = Literals(target.module().__name__ if target and is_copied else "")
    values: dict[str, Any] = {"case": case, "graph": "", "source": None}
    if is_graph:
        values |= {"graph": _graph_source(workload.model, literals), "model": "Graph()"}
    elif task.entry.build:
        _build_users_model(task, target, is_copied, literals, folder)
        values |= {"model": place, "source": is_copied and MODEL_COPY}
    else:
        values["model"] = literals(workload.model)
    values["calls"] = [literals(tuple(call)) for call in calls]
    if case.varies_shapes:
        for tensors, dim in inputs.varying_dimensions(runner.workload.calls):
            marked = (tensor for index, tensor in tensors.items() if (runner, index) in steps)
            literals.statements += [internals.MARK_DYNAMIC.format(literals(t), dim) for t in marked]
    if runner.differentiates:
        values["backward"] = [_upstream_gradient(each, index, literals) for each, index in steps]
    if weights := steps[-1][0].weights:
        places = (expressions.within("model", f".{key.name}", workload.model) for key in weights)
        pairs = (
            f"({place}, {literals(each.detach())})"
            for place, each in zip(places, weights.values(), strict=True)
        )
        values["weights"] = f"lambda model: [{', '.join(pairs)}]"
        values["has_constant_weights"] = (
            case.freezing or case.constant_weights or case.backend in EXPORT_BACKENDS
        )
    if failure.wrong:
        values["wrong"] = failure.wrong
        values["look"] = expressions.of_wrong(failure.wrong, workload.model, calls[-1])
    values |= _settings(case, eager, failure, literals)
    values["grad_enabled"] = eager.is_training
    values["half"] = eager.precision
    values["paths"] = _users_folders(
        task.case, [each for each in (target, Target.parse(case.backend)) if each]
    )
    values["tf32"] = failure.tf32 if tf32.has_switches(case.device) else None
    values["exception"] = OPENING.findall(failures.gist(failure.reason))[0].strip()
    values["isolated"] = failure.status in (Status.CRASH, Status.TIMEOUT) and task.settings.timeout
    template = resources.files(__package__).joinpath("templates/repro.py.jinja").read_text()
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    environment.filters["repr"] = repr
    script = environment.from_string(template).render(
        **values, literals=literals, tensors=TENSORS, body="\n".join(literals.statements)
    )
    if redact(script) != script:
        raise UnwritableError("it would hold a secret from the environment")
    (folder / TENSORS).write_bytes(literals.data)
    (folder / SCRIPT).write_text(script, encoding="utf-8")


def _steps(runner: Runner, failure: Result) -> list[tuple[Runner, int]]:
    """The calls that lead to the failure, each as a runner and the index of one of its calls."""
    wrong = failure.wrong
    if edge := failure.edge or (wrong and wrong.edge):
        return [(edges.on_edge(runner, edge), 0)]
    if wrong and wrong.weights:
        count = wrong.call - wrong.weights.call + 1
        other = with_second_weights(runner, wrong.weights, count)
        return [(runner, 0), *((other, index) for index in range(count))]
    order = [*range(len(runner.workload.calls)), 0]
    return [(runner, index) for index in order[: wrong.call + 1 if wrong else None]]


def _graph_source(module: Any, literals: Literals) -> str:
    if any(node.op in ("get_attr", "call_module") for node in module.graph.nodes):
        raise UnwritableError("the graph holds constants or graphs of its own")
    code: fx.graph.PythonCode = module.graph.python_code("self")
    forward = FREED.sub("", code.src[code.src.index("def forward") :]).strip()
    used = (name for name in code.globals if name != "torch" and re.search(rf"(?<![\w.]){name}\b", forward))
    names = [f"{name} = {value}" for name in used if (value := literals(code.globals[name])) != name]
    lines = ["class Graph(torch.nn.Module):", *(f"    {line}" for line in forward.splitlines())]
    return "\n".join([*names, *["", ""] * bool(names), *lines])


def _users_folders(case: Case, targets: list[Target]) -> list[str]:
    """Those from which the case imported code that is not installed, other than the files that it names."""
    names = [name for name in list(sys.modules) if is_users(name) and not name.startswith("compilebench")]
    files = {Path(file) for name in names if (file := getattr(sys.modules[name], "__file__", None))}
    files -= {target.path for target in targets if target.package_root() == target.path.parent}
    folders = dict.fromkeys([*(f for t in targets for f in (t.package_root(), t.path.parent)), Path.cwd()])
    used = [str(folder) for folder in folders if any(file.is_relative_to(folder) for file in files)]
    return [*used, case.source_dir] if case.source_dir else used


def _build_users_model(
    task: protocol.Measure, target: Target | None, is_copied: bool, literals: Literals, folder: Path
) -> None:
    """With the user's own function, which may use closures and local classes."""
    case = task.case
    if target and is_copied:
        shutil.copyfile(target.path, folder / MODEL_COPY)
    function = _function(task.entry.build, literals)
    arguments = ", ".join(f"{name}={literals(value)}" for name, value in task.entry.args.items())
    conversions = [f"{case.device!r}"] * (case.device != "cpu")
    if case.dtype != "native" and not autocast_dtype(case):
        conversions.append(f"dtype=torch.{case.dtype}")
    conversions += ["memory_format=torch.channels_last"] * case.channels_last
    converted = f".to({', '.join(conversions)})" if conversions else ""
    literals.statements += [
        *["seed()"] * (not is_copied),  # a file is seeded before it is loaded
        f"model = {function}({arguments})[0]",
        "if isinstance(model, torch.nn.Module):",
        f"    model{converted}.train({case.training})",
    ]


def _function(text: str, literals: Literals) -> str:
    """An expression for `file.py:name` or `package.module:name`, by way of its module."""
    place, _, name = text.rpartition(":")
    target = Target.parse(text)
    return f"{literals(target.module() if target else sys.modules[place])}.{name}"


def _upstream_gradient(runner: Runner, index: int, literals: Literals) -> str:
    """A function from this call's output to the arguments of `backward`."""
    with (
        runner.stance(compiled=False),
        runner.open(Copier(), compiled=False) as opened,
        autocasting(runner.case),
    ):
        for call in opened.calls[: index + 1]:
            try:
                output = opened.model(*call.args, **call.kwargs)
            except Exception:  # the call that eager refuses
                return "lambda output: ([], [])"
        roots = runner.upstream.for_roots(find_outputs(output), index)
    outputs = ", ".join(expressions.within("output", name.removeprefix("output")) for name in roots)
    return f"lambda output: ([{outputs}], {literals([gradient for _, gradient in roots.values()])})"


def _settings(case: Case, eager: EagerRun, failure: Result, literals: Literals) -> dict[str, Any]:
    options = compiler_options.options(case)
    options += internals.EAGER_RANDOM_NUMBERS if failure.eager_rng else ()
    backend, file = repr(case.backend), Target.parse(case.backend)
    loads = file is not None and file.package_root() == file.path.parent
    if file and loads:
        backend = f"load({str(file.path)!r}).{file.attribute}"
    elif ":" in case.backend:
        backend = _function(case.backend, literals)
    modules = {component: internals.OPTION_MODULES[component] for component, _, _ in options}
    literals.imports |= set(modules.values())
    variables = {
        name: value for name, value in result_variables().items() if not name.startswith(BEFORE_PYTHON_STARTS)
    }
    return {
        "options": [f"{modules[component]}.{key} = {value!r}" for component, key, value in options],
        "backend": backend,
        "loads": loads,
        "as_written": case.as_written and bool(eager.own_backends),
        "arrives_compiled": bool(eager.own_backends),
        "compiled_autograd": ("dynamo", "compiled_autograd", True) in options and dynamo.COMPILED_AUTOGRAD,
        "exports": case.backend in EXPORT_BACKENDS,
        "ahead_of_time": case.backend == AOT_INDUCTOR,
        "autocast": autocast_dtype(case),
        "device_type": torch.device(case.device).type,
        "threads": torch.get_num_threads(),
        "variables": variables,
    }
