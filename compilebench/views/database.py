"""The newest run as the records of PyTorch's benchmark database: JSON Lines, a record for each figure."""

import json
from collections.abc import Iterator
from typing import Any

from compilebench.records.result import Result
from compilebench.runs.columns import measurements
from compilebench.runs.folder import Run
from compilebench.runs.upstream import upstream_rows
from compilebench.views.cases import worst_first
from compilebench.views.contents import Contents
from compilebench.views.triage_findings import Triaged

ORIGINS = (("timm", "timm_models"),)  # the suites that the database knows by another name
EXTRA_INFO = ("case", "variant", "dynamic", "pretrained", "threads", "seed")
COMPILE_CONDITIONS = ("compile_cache", "compiled_alone")
OWN_METRICS = ("speedup_low", "speedup_high", "compile_cpu_s", "offloaded")


def database_records(contents: Contents) -> str:
    run, found = contents.history.newest, contents.triaged
    records = (
        record
        for row, result in worst_first(contents.history)
        for record in _records(result, row.shown_status, run, found.get(row.key))
    )
    return "".join(json.dumps(record) + "\n" for record in records)


def _records(result: Result, status: str, run: Run, found: Triaged | None) -> Iterator[dict[str, Any]]:
    """A case that was skipped on purpose has no row in upstream's files, and so no records."""
    cells = {name: value for row in upstream_rows(result, run).values() for name, value in row.items()}
    if not cells:
        return
    case, ours = result.case, measurements(result, run.manifest)
    environment = run.manifest.origin(case).environment
    dtype = "amp" if case.dtype.startswith("amp") else ours["dtype"]
    benchmark = {
        "name": "TorchInductor",
        "mode": ours["mode"],
        "dtype": "" if dtype == "native" else dtype,
        "extra_info": {
            "device": cells.pop("dev"),
            "quantization": None,
            "batch_size": cells.pop("batch_size"),
            **{name: ours[name] for name in (*EXTRA_INFO, *COMPILE_CONDITIONS)},
            **({"triage": found.conclusions} if found else {}),
            "compilebench": environment.compilebench,
            "torch_version": environment.torch_version,
            "torch_commit": environment.torch_commit,
        },
    }
    model = {
        "name": cells.pop("name"),
        "type": "OSS model",
        "backend": case.backend,
        "origins": [dict(ORIGINS).get(case.suite, case.suite)],
    }
    metrics = cells | {"accuracy": status} | {name: ours[name] for name in OWN_METRICS}
    for name, value in metrics.items():
        if value is not None:
            values = {"benchmark_values": [value]}
            metric = {"name": name, **({"extra_info": values} if isinstance(value, str) else values)}
            yield {"benchmark": benchmark, "model": model, "metric": metric}
