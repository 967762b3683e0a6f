"""Runs one case in the test's own process."""

from compilebench.records.case import Case
from compilebench.worker.context import WorkerContext
from compilebench.worker.measuring import MeasureOptions
from compilebench.worker.pipeline import run_case


def result_of(workload, backend="eager", options=None, context=None, **axes):
    """`workload` is one, or a function that builds one."""
    build = workload if callable(workload) else lambda: workload
    case = Case(**{"suite": "s", "name": "m", **axes})
    return run_case(case, build, backend, options or MeasureOptions(), context or WorkerContext())
