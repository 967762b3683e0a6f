"""Carries out a `Probe`."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

import torch

from compilebench.records import protocol
from compilebench.records.case import Case
from compilebench.records.result import Result, Skip, Status
from compilebench.worker.check.calls import autocast_dtype
from compilebench.worker.compile.backends import Backend
from compilebench.worker.internals import debugging
from compilebench.worker.measuring import MeasureOptions
from compilebench.worker.pipeline import loaded, run_case
from compilebench.worker.probe import graphs, script, submodules
from compilebench.worker.probe.literals import UnwritableError
from compilebench.worker.state.workload import Workload
from compilebench.worker.supervised import SupervisedContext


def run_probe(
    task: protocol.Measure,
    probe: protocol.Probe,
    build: Callable[[], Workload],
    backend: Backend,
    options: MeasureOptions,
    context: SupervisedContext,
) -> Result:
    case = task.case
    # Probes share kernels, which are found by their source. A shared graph could carry a fault across.
    torch.compiler.config.cache_key_tag = task.folder.name
    is_cut = probe.module or probe.graph is not None
    # The inputs that a part received have been converted and resized already.
    as_cut = {"batch_size": None, "channels_last": False} | (
        {} if autocast_dtype(case) else {"dtype": "native"}
    )
    running = case.model_copy(update=as_cut) if is_cut else case
    with contextlib.ExitStack() as stack:

        def whole() -> Workload:
            return stack.enter_context(loaded(case, build))

        def part() -> Workload:
            return _cut(whole(), case, probe)

        if probe.script:
            built = whole()
            place = submodules.expression(built.model, probe.module)
            try:
                script.write(*probe.script, _cut(built, case, probe), place, running, task)
            except UnwritableError as error:
                return Result.skipped(case, Skip.UNAVAILABLE, str(error))
        elif probe.outline:
            outline = submodules.outline if probe.outline == "modules" else graphs.outline
            context.send(protocol.Learned(outline(part(), case)))
        else:
            steps = (
                stack.enter_context(debugging.switched_off(probe.subsystem, probe.enabled))
                if probe.subsystem
                else {}
            )
            result = run_case(running, part, backend, options, context)
            context.send(protocol.Learned(list(steps)))
            return result
    return Result(case=case, status=Status.PASS)


def _cut(workload: Workload, case: Case, probe: protocol.Probe) -> Workload:
    if probe.uncompiled:
        module = submodules.by_path(workload.model)[probe.uncompiled]
        module.forward = torch.compiler.disable(module.forward)
    if probe.module:
        workload = submodules.isolated(workload, case, probe.module)
    if probe.graph is not None:
        workload = graphs.sliced(workload, case, probe.graph, *probe.operators)
    return replace(workload, batch_size=workload.batch_size or case.batch_size)
