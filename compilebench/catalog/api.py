"""All that a suite's loader may import from compilebench. Unlike the rest of `catalog`, it needs torch."""

from compilebench.errors import UserError, unknown
from compilebench.records.case import Case
from compilebench.records.suite import Entry
from compilebench.text import describe
from compilebench.worker.state.conditioning import condition, switch_off_dropout
from compilebench.worker.state.inputs import copied
from compilebench.worker.state.workload import SkipError, Workload

__all__ = [
    "Case",
    "Entry",
    "SkipError",
    "UserError",
    "Workload",
    "condition",
    "copied",
    "describe",
    "switch_off_dropout",
    "unknown",
]
