"""The little that trends and summaries need to know of one case in one run."""

import functools
import math
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from compilebench.records.result import CompileTime, Status
from compilebench.runs.folder import UNFINISHED
from compilebench.runs.spreadsheets import FORMULA_STARTS

NOT_FINISHED = "not_finished"  # stored as `skipped`, but nobody chose to skip it


class Group(NamedTuple):
    """Cases that may be averaged together."""

    suite: str
    backend: str
    configuration: str

    def __str__(self) -> str:
        return " ".join(self)


class Point(NamedTuple):
    """The figures are None unless the case passed: a compile that went wrong is no guide to its cost."""

    case: str
    group: Group
    model: str  # with its variant
    status: str
    reason: str
    size: str
    graph_breaks: int | None
    speedup: float | None
    uncertainty: float  # half the width of the speedup's interval, as a log ratio
    compile_s: float | None
    compile_cpu_s: float | None
    compiled: CompileTime | None  # under which conditions. It has no phases
    memory_ratio: float | None
    is_overhead: bool

    def averaged(self, figure: str) -> float | None:
        """A field's value, unless the case stays out of means."""
        return None if self.is_overhead else getattr(self, figure)

    @property
    def cached(self) -> bool:
        return self.compiled is not None and self.compiled.cache == "keep"


def point(row: Mapping[str, Any]) -> Point:
    """From a row of results.csv, as values or as text. Raises KeyError or ValueError for anything else."""
    reason = _text(row["reason"])
    status = NOT_FINISHED if reason == UNFINISHED else Status(row["status"]).value
    case = sys.intern(_text(row["case"]))
    group, model = _place(case, _text(row["suite"]), _text(row["backend"]), row["mode"])
    columns = "speedup", "speedup_high", "compile_s", "compile_cpu_s", "eager_peak_mb", "compiled_peak_mb"
    speedup, high, wall, cpu, eager_mb, compiled_mb = (
        _positive(row[column]) if status == Status.PASS else None for column in columns
    )
    batch = f"batch {row['batch_size']}, " if row["batch_size"] else ""
    return Point(
        case=case,
        group=group,
        model=model,
        status=status,
        reason=reason,
        size=sys.intern(f"{batch}{row['threads'] or 'default'} threads"),
        graph_breaks=None if row["graph_breaks"] in (None, "") else int(row["graph_breaks"]),
        speedup=speedup,
        uncertainty=math.log(high / speedup) if speedup and high else 0.0,
        compile_s=wall,
        compile_cpu_s=cpu,
        compiled=_conditions(row["compile_cache"], row["compiled_alone"]) if wall or cpu else None,
        memory_ratio=eager_mb / compiled_mb if eager_mb and compiled_mb else None,
        is_overhead=row["overhead_us"] not in (None, ""),
    )


def is_failure(status: str) -> bool:
    return status != NOT_FINISHED and Status(status).is_failure


def _text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell.startswith(FORMULA_STARTS, 1) else cell


def _positive(cell: str | float | None) -> float | None:
    value = float(cell or 0)
    return value if 0 < value < math.inf else None


@functools.cache
def _place(case: str, suite: str, backend: str, mode: str) -> tuple[Group, str]:
    """Taken from the id, since the dtype column says what ran and not what was asked for."""
    model, rest = case.removeprefix(f"{suite}/").rsplit(f"/{backend}/{mode}/", 1)
    return Group(suite, backend, f"{mode}/{rest}"), model


@functools.cache
def _conditions(cache: str, alone: str | bool) -> CompileTime:
    return CompileTime.model_validate({"phases": {}, "cache": cache, "alone": alone})
