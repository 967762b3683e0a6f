"""The configurations that `--profile tune` tries. Each differs from the default in one way, or two."""

from collections.abc import Iterator
from typing import Any

from compilebench.records.case import AUTO_REGIONS

EVERYWHERE: tuple[dict[str, Any], ...] = ({}, {"regions": AUTO_REGIONS})
# On a CPU, autotuning needs frozen weights to have anything to choose from.
ON_A_CPU = ({"cpp_wrapper": True}, {"freezing": True}, {"freezing": True, "compile_mode": "max-autotune"})
ON_AN_ACCELERATOR = ({"compile_mode": "reduce-overhead"}, {"compile_mode": "max-autotune"})
FOR_VARYING_SHAPES = ({"dynamic": True},)


def variations(given: dict[str, Any], is_script: bool) -> Iterator[dict[str, Any]]:
    """An axis that the user gave keeps its value. Only a script is timed on shapes that vary."""
    by_device = ON_A_CPU if given["device"] == "cpu" else ON_AN_ACCELERATOR
    for change in (*EVERYWHERE, *by_device, *FOR_VARYING_SHAPES * is_script):
        if change.keys().isdisjoint(given):
            yield given | change
