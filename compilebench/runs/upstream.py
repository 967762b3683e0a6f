"""Results in the two CSV formats of PyTorch's benchmarks/dynamo, a pair of files for each configuration."""

import functools
import hashlib
import math
import re
from collections import defaultdict
from types import MappingProxyType

from compilebench.records.case import Case
from compilebench.records.result import Result, Skip, Status
from compilebench.runs.columns import Cells
from compilebench.runs.folder import Run

LONGEST_START = 100  # of a file's name
COUNTERS = (
    *("calls_captured", "unique_graphs", "fallbacks_to_eager", "graph_breaks", "unique_graph_breaks"),
    *("autograd_captures", "autograd_compiles", "cudagraph_skips"),
)
FILLERS = MappingProxyType(
    {**dict.fromkeys(("batch_size", "speedup", *COUNTERS), 0), "abs_latency": math.inf}
)


def filled(row: Cells) -> Cells:
    """With a filler in each empty cell that upstream's checkers need. A latency of 0 would pass them."""
    return {column: FILLERS.get(column) if value is None else value for column, value in row.items()}


def upstream_tables(run: Run) -> dict[str, list[Cells]]:
    """By file name. A figure that was not measured is None."""
    tables: defaultdict[str, list[Cells]] = defaultdict(list)
    for result in run.results:
        case = result.case
        for kind, row in upstream_rows(result, run).items():
            tables[f"{_stem(case.suite, case.configuration, bool(case.config))}_{kind}.csv"].append(row)
    return tables


def upstream_rows(result: Result, run: Run) -> dict[str, Cells]:
    """By kind of file. Upstream has no row for a model left out on purpose, but an unfinished one stays."""
    if result.status is Status.SKIPPED and result.skip is not Skip.UNFINISHED:
        return {}
    timed = {} if run.manifest.options.settings.accuracy else {"performance": _performance(result)}
    return {"accuracy": accuracy_row(result), **timed}


def upstream_name(case: Case) -> str:
    return f"{case.name}_{case.variant}" if case.variant else case.name


@functools.lru_cache(maxsize=2**10)
def _stem(suite: str, configuration: tuple[str, ...], has_options: bool) -> str:
    backend, mode, dtype, device, *switches = configuration
    if ":" in backend:  # two files may each have a function of this name
        backend = f"{backend.rpartition(':')[2]}-{hashlib.sha256(backend.encode()).hexdigest()[:4]}"
    start = "_".join([backend, *switches])
    if len(start) > LONGEST_START or has_options:  # which may differ only in what a file name cannot hold
        start = f"{start[:LONGEST_START]}-{hashlib.sha256(start.encode()).hexdigest()[:6]}"
    return re.sub(r"[^\w.-]", "-", "_".join([start, suite, dtype, mode, device]))


def accuracy_row(result: Result) -> Cells:
    return {**_model(result), "accuracy": result.status, **_counters(result), **_compilation(result)}


def _performance(result: Result) -> Cells:
    speedup, memory = result.timing.speedup if result and result.timing else None, result.memory
    return {
        **_model(result),
        "speedup": speedup and speedup.value,
        "abs_latency": speedup and speedup.compiled_s * 1e3,
        **_compilation(result),
        "compression_ratio": memory.eager_bytes / memory.compiled_bytes
        if memory and memory.compiled_bytes
        else None,
        "eager_peak_mem": memory and memory.eager_bytes / 1e9,
        "dynamo_peak_mem": memory and memory.compiled_bytes / 1e9,
        **_counters(result),
    }


def _model(result: Result) -> Cells:
    case = result.case
    return {
        "dev": case.device,
        "name": upstream_name(case),
        "batch_size": result.batch_size or case.batch_size,
    }


def _compilation(result: Result) -> Cells:
    """These files have no room to say that a compile shared the machine, so such a time is left out."""
    time = result.warm_compile_time or result.compile_time
    return {"compilation_latency": time.wall_s if time and time.alone else None}


def _counters(result: Result) -> Cells:
    """Most have the same name in `Capture`."""
    if not (capture := result.capture):
        return dict.fromkeys(COUNTERS)
    unique = len(capture.break_reasons) if capture.unique_breaks is None else capture.unique_breaks
    renamed = {"unique_graphs": capture.graphs, "unique_graph_breaks": unique}
    return {column: renamed[column] if column in renamed else getattr(capture, column) for column in COUNTERS}
