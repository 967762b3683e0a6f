"""One side of a comparison: a run folder or an upstream performance CSV, in one shape."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from compilebench.analysis.outcomes import Outcome, upstream_name
from compilebench.analysis.significance import ASSUMED_ERROR, sampling_error
from compilebench.records.case import Case
from compilebench.records.result import Fingerprint, Result, Status
from compilebench.records.stats import Error
from compilebench.runs import folder
from compilebench.runs.folder import Manifest, Run
from compilebench.runs.tables import Line, read_table

PERFORMANCE = ("name", "speedup", "abs_latency")
FAILED = "failed"  # a performance file does not say how


class Metric(StrEnum):
    COMPILED = "compiled latency"
    EAGER = "eager latency"
    SPEEDUP = "speedup"
    COMPILE = "compile time"
    MEMORY = "memory"


@dataclass(frozen=True)
class Figure:
    value: float
    unit: str  # figures compare only in the same unit, so it says how they were measured


@dataclass(frozen=True)
class Entry:
    key: str  # the case id, or the name in a CSV
    name: str  # as upstream's files have it
    outcome: Outcome
    figures: dict[Metric, Figure]
    conditions: dict[str, object]  # what must agree, where both sides know it, for figures to compare
    error: Error = ASSUMED_ERROR  # of the speedup
    case: Case | None = None
    fingerprint: Fingerprint | None = None
    inputs: tuple[object, ...] = ()  # what else decides eager's output
    is_overhead: bool = False
    failure: Result | None = None


@dataclass(frozen=True)
class Side:
    path: Path
    entries: list[Entry]
    manifest: Manifest | None = None
    facts: dict[str, object] = field(
        default_factory=dict
    )  # the settings, and the environment but for torch's source


def read_side(path: Path) -> Side:
    if path.is_dir():
        return side_of(folder.read(path))
    table = read_table(path, PERFORMANCE)
    table.require_whole_rows()
    return Side(path, [_of_line(name, line) for name, line in table.by("name").items()])


def side_of(run: Run) -> Side:
    entries = [_of_result(result, run.manifest) for result in run.results]
    return Side(run.path, entries, run.manifest, _facts(run.manifest))


def _facts(manifest: Manifest) -> dict[str, object]:
    environment = manifest.environment.model_dump(exclude={"torch_source"})
    groups = environment.pop("libraries") | environment.pop("variables")
    settings = {f"--{name.replace('_', '-')}": value for name, value in manifest.options.settings}
    sources = {f"the content of {name}": content[:8] for name, content in manifest.sources.items()}
    return {**environment, **groups, **settings, **sources}


def _of_result(result: Result, manifest: Manifest) -> Entry:
    case, environment = result.case, manifest.origin(result.case).environment
    speedup, time, memory = result.timing and result.timing.speedup, result.compile_time, result.memory
    figures = _figures(
        speedup.value if speedup else None,
        speedup.compiled_s * 1e3 if speedup else None,
        (time.cpu_s, "CPU s" if time.cache == "cold" else "CPU s, caches kept") if time else (None, ""),
        (memory.compiled_bytes / 1e6 if memory else None, "MB"),
    )
    conditions: dict[str, object] = {
        "batch size": result.batch_size or case.batch_size,
        "variant": case.variant,
        "weights": "pretrained" if case.pretrained else f"seed {case.seed}",
        "seed": case.seed if case.pretrained else None,
        "parameter count": result.params,
        "token count": result.tokens,
        "checkout": case.source_dir,
        "mode": case.mode,
        "device": case.device.partition(":")[0],
        "hardware": " with ".join(filter(None, (environment.cpu, environment.accelerator))),
        "threads": case.threads,
    }
    return Entry(
        key=case.id,
        name=upstream_name(result),
        outcome=Outcome(
            result.status.value, result.capture.graph_breaks if result.capture else None, result.reason
        ),
        figures=figures if result.status is Status.PASS else {},
        conditions=conditions,
        error=sampling_error(result.timing) if result.timing else ASSUMED_ERROR,
        case=case,
        fingerprint=result.fingerprint,
        inputs=(result.dtype or case.dtype, case.dynamic, manifest.sources.get(case.name)),
        is_overhead=result.is_overhead,
        failure=result if result.status.is_failure else None,
    )


def _of_line(name: str, line: Line) -> Entry:
    speedup, gigabytes = line.number("speedup"), line.number("dynamo_peak_mem")
    untimed = not speedup and line.cells["abs_latency"].lower() == "inf"
    figures = _figures(
        speedup,
        None if untimed else line.number("abs_latency"),
        (line.number("compilation_latency"), "wall s"),
        (gigabytes and gigabytes * 1e3, "MB in the CSV"),
    )
    device = line.cells.get("dev", "").lower().partition(":")[0]
    conditions: dict[str, object] = {"batch size": line.count("batch_size") or None, "device": device or None}
    outcome = Outcome(Status.PASS.value, line.count("graph_breaks")) if speedup else Outcome(FAILED, None)
    return Entry(name, name, outcome, figures if speedup else {}, conditions)


def _figures(
    speedup: float | None,
    compiled_ms: float | None,
    compile_time: tuple[float | None, str],
    memory: tuple[float | None, str],
) -> dict[Metric, Figure]:
    """Upstream writes 0 for a figure that it did not measure."""
    given = {
        Metric.COMPILED: (compiled_ms, "ms"),
        Metric.EAGER: (speedup and compiled_ms and speedup * compiled_ms, "ms"),
        Metric.SPEEDUP: (speedup, "x"),
        Metric.COMPILE: compile_time,
        Metric.MEMORY: memory,
    }
    return {metric: Figure(value, unit) for metric, (value, unit) in given.items() if value}
