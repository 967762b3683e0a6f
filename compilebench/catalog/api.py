"""All that a suite's loader may import from compilebench. Unlike the rest of `catalog`, it needs torch."""

from compilebench.errors import UserError, unknown
from compilebench.records.case import Case, tensor_dtypes
from compilebench.records.result import Skip
from compilebench.records.suite import Entry
from compilebench.text import describe
from compilebench.worker.state.conditioning import condition, switch_off_dropout
from compilebench.worker.state.inputs import copied
from compilebench.worker.state.workload import Call, SkipError, Workload

__all__ = [
    "Call",
    "Case",
    "Entry",
    "Skip",
    "SkipError",
    "UserError",
    "Workload",
    "condition",
    "copied",
    "describe",
    "switch_off_dropout",
    "tensor_dtypes",
    "unknown",
]
