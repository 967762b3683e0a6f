"""Results in the two CSV formats of PyTorch's benchmarks/dynamo, a pair of files for each configuration."""

import hashlib
import math
import re
from collections import defaultdict

from compilebench.records.case import Case
from compilebench.records.result import Result, Status
from compilebench.runs.folder import UNFINISHED, Run
from compilebench.runs.rows import Row

LONGEST_START = 100  # of a file's name
COUNTERS = (
    *("calls_captured", "unique_graphs", "fallbacks_to_eager", "graph_breaks", "unique_graph_breaks"),
    *("autograd_captures", "autograd_compiles", "cudagraph_skips"),
)


def filled(row: Row) -> Row:
    """With a filler in each empty cell that upstream's checkers need. A latency of 0 would pass them."""
    fillers = {**dict.fromkeys(("batch_size", "speedup", *COUNTERS), 0), "abs_latency": math.inf}
    return {column: fillers.get(column) if value is None else value for column, value in row.items()}


def upstream_tables(run: Run) -> dict[str, list[Row]]:
    """By file name. A figure that was not measured is None."""
    tables: defaultdict[str, list[Row]] = defaultdict(list)
    for result in run.results:
        # Upstream has no row for a model left out on purpose. One left unfinished must not vanish.
        if result.status is not Status.SKIPPED or result.reason == UNFINISHED:
            stem = _stem(result.case)
            tables[f"{stem}_accuracy.csv"].append(accuracy_row(result))
            if not run.manifest.options.settings.accuracy:
                tables[f"{stem}_performance.csv"].append(_performance(result))
    return tables


def _stem(case: Case) -> str:
    backend, mode, dtype, device, *switches = case.configuration
    if ":" in backend:  # two files may each have a function of this name
        backend = f"{backend.rpartition(':')[2]}-{hashlib.sha256(backend.encode()).hexdigest()[:4]}"
    start = "_".join([backend, *switches])
    if len(start) > LONGEST_START or case.config:  # which may differ only in what a file name cannot hold
        start = f"{start[:LONGEST_START]}-{hashlib.sha256(start.encode()).hexdigest()[:6]}"
    return re.sub(r"[^\w.-]", "-", "_".join([start, case.suite, dtype, mode, device]))


def accuracy_row(result: Result) -> Row:
    return {**_model(result), "accuracy": result.status, **_counters(result), **_compilation(result)}


def _performance(result: Result) -> Row:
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


def _model(result: Result) -> Row:
    case = result.case
    name = f"{case.name}_{case.variant}" if case.variant else case.name
    return {"dev": case.device, "name": name, "batch_size": result.batch_size or case.batch_size}


def _compilation(result: Result) -> Row:
    """These files have no room to say that a compile shared the machine, so such a time is left out."""
    time = result.warm_compile_time or result.compile_time
    return {"compilation_latency": time.wall_s if time and time.alone else None}


def _counters(result: Result) -> Row:
    if not (capture := result.capture):
        return dict.fromkeys(COUNTERS)
    unique = len(capture.break_reasons) if capture.unique_breaks is None else capture.unique_breaks
    return {
        "calls_captured": capture.calls_captured,
        "unique_graphs": capture.graphs,
        "fallbacks_to_eager": capture.fallbacks_to_eager,
        "graph_breaks": capture.graph_breaks,
        "unique_graph_breaks": unique,
        "autograd_captures": capture.autograd_captures,
        "autograd_compiles": capture.autograd_compiles,
        "cudagraph_skips": capture.cudagraph_skips,
    }
