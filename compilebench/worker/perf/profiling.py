"""A profile of one call."""

from collections.abc import Callable
from pathlib import Path

import torch

TOP_OPERATORS = 10


def trace(run: Callable[[], object], file: Path, device: str) -> dict[str, float]:
    """Writes a Chrome trace. Returns the operators that took longest, with their own seconds."""
    with torch.profiler.profile(record_shapes=True) as profile:
        run()
    file.parent.mkdir(exist_ok=True)
    profile.export_chrome_trace(str(file))
    seconds = {
        event.key: (event.self_cpu_time_total if device == "cpu" else event.self_device_time_total) / 1e6
        for event in profile.key_averages()
    }
    return dict(sorted(seconds.items(), key=lambda item: -item[1])[:TOP_OPERATORS])
