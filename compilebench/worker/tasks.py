"""What a process that the server has forked does with its task."""

import contextlib
import faulthandler
import importlib
import signal
import sys
from multiprocessing.connection import Connection
from pathlib import Path

from compilebench.errors import UserError
from compilebench.records import protocol
from compilebench.records.result import Result, Status
from compilebench.system.redaction import report_new_secrets
from compilebench.text import describe
from compilebench.worker import internals, self_test, setup
from compilebench.worker.compile import unity_probe
from compilebench.worker.compile.toolchain import warm_up
from compilebench.worker.coverage import Recorder
from compilebench.worker.ddp.ranks import OtherRanks
from compilebench.worker.environment_query import query_environment
from compilebench.worker.internals import dynamo, inductor_use
from compilebench.worker.measuring import MeasureOptions
from compilebench.worker.pipeline import run_case
from compilebench.worker.probe.probes import run_probe
from compilebench.worker.script.pipeline import run_script
from compilebench.worker.supervised import SupervisedContext


def preload(recorder: Recorder | None) -> None:
    """Do, before the fork, the lazy imports that every case would otherwise repeat."""
    self_test.lacking_names(with_inductor=False)
    for hook in recorder.hooks if recorder else ():
        dynamo.never_trace(hook)
    importlib.import_module("scipy.special")
    internals.registered_backends()


def perform(task: protocol.Task, supervisor: Connection, recorder: Recorder | None) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # the supervisor asks where a hung case is before it kills it
    sys.path.append(str(Path.cwd()))  # for package.module:name, but last, so that it shadows no library
    if isinstance(task, protocol.Measure):
        _measure(task, supervisor, recorder)
        return
    answer = _set_up(task)
    if recorder:
        recorder.add_to_start_up()
    supervisor.send(answer)


def _set_up(
    task: protocol.EnvironmentQuery | protocol.BuildHeader | protocol.WarmUp | protocol.TryUnityBuild,
) -> object:
    if isinstance(task, protocol.BuildHeader):
        with contextlib.suppress(Exception):  # the warm-up builds what is missing, and reports any fault
            internals.build_header(task.toolchain)
        return None
    if isinstance(task, protocol.TryUnityBuild):
        return unity_probe.objection(task.passed)
    try:
        return query_environment(task) if isinstance(task, protocol.EnvironmentQuery) else warm_up(task)
    except UserError as error:
        return error


def _options(task: protocol.Measure) -> MeasureOptions:
    if task.is_warm_start or task.is_repeat:
        return MeasureOptions(flops=False, compile_time=True, only_compiles=task.is_repeat)
    timed, traces = not task.settings.accuracy, None if task.probe else task.traces
    return MeasureOptions(
        flops=not task.probe and not task.entry.is_operator,
        operators=not task.probe or task.probe.graph is not None,
        compile_time=timed,
        speed=timed,
        fewest_pairs=task.settings.repeat,
        profiles=task.settings.export_profiler_trace,
        traces=traces,
    )


def _run_model(task: protocol.Measure, context: SupervisedContext) -> Result:
    case = task.case
    context.enter(protocol.LOADING_BACKEND.name)
    backend = setup.set_up(task, case.device, task.cache, None if case.ddp else context.note_unity_build)
    build = setup.builder(task, context.shared)
    if task.probe and not case.ddp:
        return run_probe(task, task.probe, build, backend, _options(task), context)
    return run_case(case, build, backend, _options(task), context)


def _measure(task: protocol.Measure, supervisor: Connection, recorder: Recorder | None) -> None:
    task = setup.take_card(task)
    case = task.case
    report_new_secrets(task.folder)
    ranks = OtherRanks(task) if case.ddp else None
    context = SupervisedContext(task, supervisor, recorder)
    own_fault = False
    try:
        if ranks:
            ranks.lead(context.lose_rank)
        if task.watch_inductor:
            inductor_use.on_first_call(lambda: context.send(protocol.Notice.REACHED_INDUCTOR))
        result = run_script(task, context) if case.is_script else _run_model(task, context)
        if context.graph_cache_tag:
            context.graph_cache_tag.save()
    except Exception as error:
        context.log(error)
        reason = f"compilebench itself failed while {context.phase}: {describe(error)}"
        result, own_fault = Result(case=case, status=Status.INCONCLUSIVE, reason=reason), True
    if result or not ranks or ranks.are_alive():
        context.send(protocol.Finished(result, own_fault, context.out_of_disk, context.executed()))
    else:
        signal.pause()  # the loss of a rank is the cause, and is being reported
