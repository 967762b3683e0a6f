"""Suites and their catalogs. Reading one imports neither torch nor the suite's library."""

import tomllib
from dataclasses import dataclass
from importlib import metadata, resources

from pydantic import PositiveFloat, PositiveInt

from compilebench.errors import unknown
from compilebench.record import Record

ENTRY_POINT_GROUP = "compilebench.suites"


class BatchSizes(Record):
    cpu: PositiveInt
    gpu: PositiveInt
    fast: PositiveInt


class Entry(Record):
    """Everything known about one model. The costs are measured at the `--fast` batch size."""

    kind: str = ""
    batch: BatchSizes
    cost_s: PositiveFloat
    memory_gb: PositiveFloat

    def batch_size(self, device: str, fast: bool) -> int:
        if fast:
            return self.batch.fast
        return self.batch.cpu if device == "cpu" else self.batch.gpu


class Catalog(Record):
    install: str  # how to get the libraries that the loader imports
    fast_limit_s: PositiveFloat  # --fast skips a model that costs more
    default: Entry  # for the library's models outside the catalog
    models: dict[str, Entry]


@dataclass(frozen=True)
class Suite:
    name: str
    loader: str  # a module with knows(name), names() and load(case)
    catalog: Catalog


def suite_names() -> list[str]:
    return sorted(metadata.entry_points(group=ENTRY_POINT_GROUP).names)


def load_suite(name: str) -> Suite:
    entry_points = metadata.entry_points(group=ENTRY_POINT_GROUP)
    if name not in entry_points.names:
        raise unknown("suite", name, entry_points.names)
    package = entry_points[name].module
    text = resources.files(package).joinpath("catalog.toml").read_text(encoding="utf-8")
    return Suite(name, f"{package}.loader", Catalog.model_validate(tomllib.loads(text)))
