"""One case of one run, as `compare`, `check`, `report` and the terminal see it.

A stored result and its line in results.csv give the same row, because both are read through the columns.
"""

import functools
import math
import operator
import sys
from collections.abc import Mapping
from enum import StrEnum
from types import MappingProxyType
from typing import Any, NamedTuple

from compilebench.records.case import Case, Effect, axes
from compilebench.records.result import CompileTime, Mismatch, Result, Skip, Status
from compilebench.records.stats import MANY, Error
from compilebench.runs.columns import measurements
from compilebench.runs.folder import Manifest

PASS, SKIPPED = Status.PASS.value, Status.SKIPPED.value  # an enum's members are slow to look up
NOT_FINISHED = "not_finished"  # what reports call a case that is `skipped` because its sweep stopped
FAILED = "failed"  # the status in a performance CSV, which does not say how a case failed
ASSUMED_ERROR = 0.015  # the standard error of a speedup that comes without its samples
FIGURE_COLUMNS = operator.itemgetter(
    "speedup", "compiled_ms", "compile_s", "compile_cpu_s", "eager_peak_mb", "compiled_peak_mb"
)


class Metric(StrEnum):
    """The figures that can regress or improve."""

    COMPILED = "compiled latency"
    EAGER = "eager latency"
    SPEEDUP = "speedup"
    COMPILE = "compile time"
    MEMORY = "memory"


FIELDS = {  # of `Row`
    Metric.COMPILED: "compiled_ms",
    Metric.EAGER: "eager_ms",
    Metric.SPEEDUP: "speedup",
    Metric.COMPILE: "compile_cpu_s",
    Metric.MEMORY: "compiled_peak_mb",
}


class Figure(NamedTuple):
    value: float
    unit: str  # it also says how the value was measured, so only figures of one unit are compared

    def __str__(self) -> str:
        value = f"{self.value:.0f}" if 1e3 <= self.value < 1e9 else f"{self.value:.4g}"
        return f"{self.value:.2f}x" if self.unit == "x" else f"{value} {self.unit}"


class Group(NamedTuple):
    """Cases that may be averaged together."""

    suite: str = ""
    backend: str = ""
    configuration: str = ""

    def __str__(self) -> str:
        return " ".join(self)


class Conditions(NamedTuple):
    """What two rows must have in common to be compared. A condition that is not known is None or absent."""

    work: dict[str, object]  # for their figures
    inputs: dict[str, object]  # for eager's outputs, and the sizes of errors


class Row(NamedTuple):
    """The figures are None unless the case passed: a compile that went wrong is no guide to its cost."""

    key: str  # the case id, or the model's name in a file of upstream's format
    status: str  # a `Status`, or one of upstream's
    graph_breaks: int | None = None
    reason: str = ""
    skip: Skip | None = None
    case: Case | None = None  # known only for a run folder
    group: Group = Group()
    conditions: Conditions = Conditions({}, {})
    speedup: float | None = None
    speedup_error: float = ASSUMED_ERROR
    speedup_freedom: float = MANY
    compiled_ms: float | None = None
    compile_s: float | None = None
    compile_cpu_s: float | None = None
    compiled: CompileTime | None = None  # the cache setting and whether it compiled alone, with no phases
    compiled_peak_mb: float | None = None
    memory_ratio: float | None = None
    is_overhead: bool = False
    fingerprint: tuple[float, ...] = ()  # of eager's output: the noise, then the projections
    error_ratio: float | None = None  # of a failure
    mismatch: Mismatch | None = None
    code_digest: str | None = None
    kernels: int | None = None
    offloaded: float | None = None  # only for `check`. In an expected file it is the least that passes
    cells: Mapping[str, Any] = MappingProxyType({})  # what an expected file holds, or would hold, for it

    @property
    def passed(self) -> bool:
        return self.status == PASS

    @property
    def ran(self) -> bool:
        return self.status != SKIPPED

    @property
    def failed(self) -> bool:
        return self.ran and not self.passed

    @property
    def unfinished(self) -> bool:
        return self.skip is Skip.UNFINISHED

    @property
    def shown_status(self) -> str:
        return NOT_FINISHED if self.skip is Skip.UNFINISHED else self.status

    @property
    def eager_ms(self) -> float | None:
        return self.speedup and self.compiled_ms and self.speedup * self.compiled_ms

    @property
    def error(self) -> Error:
        return Error(self.speedup_error, self.speedup_freedom)

    @property
    def cached(self) -> bool:
        return self.compiled is not None and self.compiled.cache == "keep"

    def figure(self, metric: Metric) -> Figure | None:
        """A performance CSV, whose rows have no case, measures compile time and memory in other ways."""
        value, unit = getattr(self, FIELDS[metric]), "x" if metric is Metric.SPEEDUP else "ms"
        if metric is Metric.MEMORY:
            unit = "MB" if self.case else "MB in the CSV"
        elif metric is Metric.COMPILE and self.case:
            unit = "CPU s, caches kept" if self.cached else "CPU s"
        elif metric is Metric.COMPILE:
            value, unit = self.compile_s, "wall s"
        return Figure(value, unit) if value else None


def row_of_result(result: Result, manifest: Manifest) -> Row:
    return row_of_columns(measurements(result, manifest), result.case, manifest)


def outline_of_result(result: Result) -> Row:
    """Only the fields that a tally and a mean speedup need. A whole row is far slower to make."""
    timing = result.timing
    return Row(
        result.case.id,
        result.status.value,
        skip=result.skip,
        speedup=_positive(timing.speedup.value) if result and timing else None,
        is_overhead=bool(timing) and result.is_overhead,
    )


def row_of_columns(cells: Mapping[str, Any], case: Case, manifest: Manifest) -> Row:
    """From the columns of results.csv, as values or as text. Raises KeyError or ValueError for others."""
    key, passed = sys.intern(cells["case"]), cells["status"] == PASS
    figures = map(_positive, FIGURE_COLUMNS(cells)) if passed else [None] * 6
    speedup, compiled_ms, wall, cpu, eager_mb, compiled_mb = figures
    environment = manifest.part_of.get(key, manifest).environment
    group, conditions = _circumstances(
        case,
        cells["dtype"],
        (cells["batch_size"], cells["params"], cells["tokens"]),
        (environment.cpu, environment.accelerator),
        manifest.sources.get(case.name, ""),
    )
    return Row(
        key=key,
        status=PASS if passed else Status(cells["status"]).value,
        graph_breaks=None if cells["graph_breaks"] in (None, "") else int(cells["graph_breaks"]),
        reason=cells["reason"],
        skip=Skip(cells["skip"]) if cells["skip"] else None,
        case=case,
        group=group,
        conditions=conditions,
        speedup=speedup,
        speedup_error=float(cells["speedup_error"] or 0),
        speedup_freedom=_positive(cells["speedup_freedom"]) or MANY,
        compiled_ms=compiled_ms,
        compile_s=wall,
        compile_cpu_s=cpu,
        compiled=_compiled(cells["compile_cache"], cells["compiled_alone"]) if wall or cpu else None,
        compiled_peak_mb=compiled_mb,
        memory_ratio=eager_mb / compiled_mb if eager_mb and compiled_mb else None,
        is_overhead=cells["overhead_us"] not in (None, ""),
        fingerprint=_numbers(cells["fingerprint"] or ""),
        error_ratio=None if passed else float(cells["error_ratio"] or 0) or None,
        mismatch=Mismatch.model_validate_json(cells["mismatch"]) if cells["mismatch"] else None,
        code_digest=cells["code_digest"] or None,
        kernels=None if cells["kernels"] in (None, "") else int(cells["kernels"]),
    )


def _positive(cell: str | float | None) -> float | None:
    value = float(cell or 0)
    return value if 0 < value < math.inf else None


# The values below recur night after night. Caching them lets a year of rows share one copy of each.


@functools.cache
def _circumstances(
    case: Case, dtype: str, sizes: tuple[Any, ...], hardware: tuple[str | None, ...], source: str
) -> tuple[Group, Conditions]:
    """The axes' declarations say which of them are conditions. Each counts with the value that ran."""
    batch_size, params, tokens = (int(size) if size else None for size in sizes)
    ran = {name: "" if value is None else value for name, value in vars(case).items()}
    ran |= {"dtype": dtype, "batch_size": batch_size, "device": case.device.partition(":")[0]}
    model = {"parameter count": params, "token count": tokens, "source directory": case.source_dir}
    work, inputs = (
        {words: ran[name] for name, words in _conditions(effect)} for effect in ("speed", "numerics")
    )
    work |= model | {"hardware": " with ".join(filter(None, hardware))}
    inputs |= model | {"model file": source}
    backend, *rest = case.configuration
    return Group(case.suite, backend, "/".join(rest)), Conditions(work, inputs)


@functools.cache
def _conditions(effect: Effect) -> tuple[tuple[str, str], ...]:
    """The axes that affect this or the workload, each by its name and in words."""
    names = (name for name, axis in axes() if axis.affects in ("workload", effect))
    return tuple((name, name.replace("_", " ")) for name in names)


@functools.cache
def _compiled(cache: str, alone: str | bool) -> CompileTime:
    return CompileTime.model_validate({"phases": {}, "cache": cache, "alone": alone})


@functools.lru_cache(maxsize=2**13)
def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split()))
