"""The newest run as the records of PyTorch's benchmark database: JSON Lines, a record for each figure."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

from compilebench.analysis.history import History
from compilebench.runs.rows import Row
from compilebench.runs.upstream import upstream_tables
from compilebench.views.entries import Entry, entries

ORIGINS = (("timm", "timm_models"),)  # the suites that the database knows by another name
EXTRA_INFO = ("case", "variant", "dynamic", "pretrained", "threads", "seed")
COMPILE_CONDITIONS = ("compile_cache", "compiled_alone")
OWN_METRICS = ("speedup_low", "speedup_high", "compile_cpu_s")


def database_records(history: History) -> str:
    return "".join(json.dumps(record) + "\n" for entry in entries(history) for record in _records(entry))


def _records(entry: Entry) -> Iterator[dict[str, Any]]:
    if not (cells := _upstream_cells(entry)):
        return
    case, row, environment = (
        entry.result.case,
        entry.row,
        entry.run.manifest.origin(entry.result.case).environment,
    )
    dtype = "amp" if case.dtype.startswith("amp") else row["dtype"]
    benchmark = {
        "name": "TorchInductor",
        "mode": case.mode,
        "dtype": "" if dtype == "native" else dtype,
        "extra_info": {
            "device": cells.pop("dev"),
            "quantization": None,
            "batch_size": cells.pop("batch_size"),
            **{name: row[name] for name in (*EXTRA_INFO, *COMPILE_CONDITIONS)},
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
    metrics = cells | {"accuracy": entry.point.status} | {name: row[name] for name in OWN_METRICS}
    for name, value in metrics.items():
        if value is not None:
            values = {"benchmark_values": [value]}
            metric = {"name": name, **({"extra_info": values} if isinstance(value, str) else values)}
            yield {"benchmark": benchmark, "model": model, "metric": metric}


def _upstream_cells(entry: Entry) -> Row:
    """The case's rows in upstream's CSV files, as one. A case that was skipped on purpose has none."""
    alone = entry.run.manifest.model_copy(update={"cases": (entry.result.case,)})
    tables = upstream_tables(dataclasses.replace(entry.run, manifest=alone))
    return {name: value for (row,) in tables.values() for name, value in row.items()}
