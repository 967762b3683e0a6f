"""The columns of results.csv and of `compilebench.load`."""

from typing import Any

from compilebench.records.case import USER_SUITE, axes
from compilebench.records.result import Result, Status
from compilebench.runs.folder import Manifest
from compilebench.runs.repro import repro

Cells = dict[str, Any]  # one line of a CSV file, by column

# Scripts may read these by position, so new columns go after them.
LEADING_COLUMNS = (
    *("case", "suite", "name", "variant", "backend", "mode", "dtype", "device", "batch_size"),
    *("status", "reason"),
    *("error_ratio", "sensitivity", "speedup", "speedup_low", "speedup_high", "eager_ms", "compiled_ms"),
    *("compile_s", "compile_cpu_s", "graph_breaks", "params", "flops", "repro"),
)


def columns(result: Result, manifest: Manifest) -> Cells:
    return measurements(result, manifest) | {"repro": repro(result.case, manifest)}


def measurements(result: Result, manifest: Manifest) -> Cells:
    """Every column but the repro command, which is slow to build. What was not measured is None."""
    case, capture, compile_time, memory = result.case, result.capture, result.compile_time, result.memory
    environment = manifest.origin(case).environment
    speedup = result.timing and result.timing.speedup
    batch_size = result.batch_size or case.batch_size
    flops, fingerprint = result.work and result.work.flops, result.fingerprint
    return {
        **dict.fromkeys(LEADING_COLUMNS),
        **{name: getattr(case, name) for name, _ in axes()},
        "case": case.id,
        "suite": case.suite,
        "name": case.name,
        "mode": result.script.mode if result.script else case.mode,
        "dtype": result.dtype or case.dtype,
        "batch_size": batch_size,
        "status": result.status,
        "reason": result.reason,
        "error_ratio": result.error_ratio,
        "sensitivity": result.sensitivity,
        "speedup": speedup and speedup.value,
        "speedup_low": speedup and speedup.low,
        "speedup_high": speedup and speedup.high,
        "eager_ms": speedup and speedup.eager_s * 1e3,
        "compiled_ms": speedup and speedup.compiled_s * 1e3,
        "compile_s": compile_time and compile_time.wall_s,
        "compile_cpu_s": compile_time and compile_time.cpu_s,
        "graph_breaks": capture and capture.graph_breaks,
        "params": result.params,
        "flops": flops,
        "notes": "; ".join(result.notes),
        "reference": result.reference,
        "eager_rng": result.eager_rng if capture else None,
        "calls_checked": result.calls_checked,
        "graphs": capture and capture.graphs,
        "recompiles": capture and capture.recompiles,
        "noisy": speedup and speedup.noisy,
        "items_per_s": speedup and batch_size and batch_size / speedup.compiled_s,
        "eager_peak_mb": memory and memory.eager_bytes / 1e6,
        "compiled_peak_mb": memory and memory.compiled_bytes / 1e6,
        "compile_cache": compile_time and compile_time.cache,
        "compiled_alone": compile_time and compile_time.alone,
        "tokens_per_s": speedup and result.tokens and result.tokens / speedup.compiled_s,
        "eager_tokens_per_s": speedup and result.tokens and result.tokens / speedup.eager_s,
        "warm_compile_s": result.warm_compile_time and result.warm_compile_time.wall_s,
        "warm_compile_cpu_s": result.warm_compile_time and result.warm_compile_time.cpu_s,
        "host": result.host,
        "hardware": environment.accelerator or environment.cpu,
        "build": "batched" if result.batched else None if result.status is Status.SKIPPED else "stock",
        "source": case.source_dir or ("user" if case.suite == USER_SUITE else "catalog"),
        "flops_per_s": speedup and flops and flops / speedup.compiled_s,
        "eager_flops_per_s": speedup and flops and flops / speedup.eager_s,
        "compiled_p50_ms": result.timing and result.timing.compiled_percentile_s(50) * 1e3,
        "compiled_p95_ms": result.timing and result.timing.compiled_percentile_s(95) * 1e3,
        "overhead_us": speedup.added_s * 1e6 if speedup and result.is_overhead else None,
        "skip": result.skip and result.skip.value,
        "tokens": result.tokens,
        "speedup_error": speedup and speedup.error.size,
        "speedup_freedom": speedup and speedup.error.freedom,
        "fingerprint": fingerprint and " ".join(map(repr, (fingerprint.noise, *fingerprint.projections))),
        "mismatch": result.wrong and result.wrong.model_dump_json(exclude_defaults=True),
        "code_digest": result.code_digest,
        "kernels": result.kernels,
        "payback_calls": result.payback_calls,
        "outside_share": result.script and result.script.outside_share,
        "offloaded": result.offloaded,
    }
