"""A suite's catalog: everything known about each of its models, as data."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from compilebench.records.base import Record
from compilebench.records.case import Cast, Mode, TensorDtype

Cost = Annotated[float, Field(gt=0, le=1e9)]  # bounded, so that a plan can add and scale them


class BatchSizes(Record):
    cpu: PositiveInt
    gpu: PositiveInt
    fast: PositiveInt


class Entry(Record):
    """One model. It is made by `build`, a user's function, or else by a loader module."""

    like: str = ""  # an earlier entry, from which this one takes what it leaves out
    kind: str = ""
    build: str = ""
    loader: str = ""  # default: the suite's own
    args: dict[str, Any] = Field(default_factory=dict)  # for whichever of the two makes it
    needs: str = ""  # an optional distribution, without which a sweep skips it
    modes: tuple[Mode, ...] = get_args(Mode)
    dtypes: tuple[TensorDtype, ...] = get_args(Cast)  # the first is a loader's default
    is_operator: bool = False  # it is so small that it is not timed, and its process may serve other cases
    params: PositiveInt | None = None  # at full size
    batch: BatchSizes | None = None  # default: the model's own
    fast: bool = True  # false leaves it out of --fast, whatever it costs
    fast_variant: str = ""  # how --fast shrinks it
    # Measured under --fast. They decide the order, and how many cases start at once.
    cost_s: Cost = 30.0
    memory_gb: Cost = 1.0

    @field_validator("batch", mode="before")
    @classmethod
    def _one_size_for_all(cls, value: object) -> object:
        if isinstance(value, dict | BatchSizes | None):
            return value
        if type(value) is not int or value < 1:
            raise ValueError("write a whole number greater than 0, or { cpu = 8, gpu = 64, fast = 2 }")
        return dict.fromkeys(BatchSizes.model_fields, value)

    @field_validator("needs")
    @classmethod
    def _only_a_name(cls, value: str) -> str:
        if not re.fullmatch(r"[\w.-]*", value):
            raise ValueError("write the name of one distribution, without a version")
        return value

    def over(self, other: "Entry") -> "Entry":
        """What this entry leaves out is taken from `other`."""
        return other.model_copy(update={key: getattr(self, key) for key in self.model_fields_set})

    def batch_size(self, device: str, fast: bool) -> int | None:
        if not self.batch:
            return None
        if fast:
            return self.batch.fast
        return self.batch.cpu if device == "cpu" else self.batch.gpu


class SourceLayout(Record):
    """How to take the suite's models from a source directory, such as a clone of their own project."""

    models: str  # the folder in it that has a package for each model
    loader: str


class Catalog(Record):
    aliases: tuple[str, ...] = ()
    install: str = ""  # how to get the libraries that the loader imports
    fast_limit_s: PositiveFloat = math.inf  # --fast skips a model that costs more
    source_dir: SourceLayout | None = None
    default: Entry = Entry()  # for the library's models outside the catalog, and for what an entry leaves out
    zoo: bool = False  # its loader has zoo(), which lists what the installed library has
    models: dict[str, Entry] = Field(default_factory=dict)


@dataclass(frozen=True)
class Suite:
    name: str
    catalog: Catalog
    loader: str = ""  # a module with load(case, entry), and perhaps knows(name), names() and zoo()
    file: Path | None = None  # of a suite that is not installed
    source_dir: str = ""  # if set, the loader runs code from there, so it is not imported before the fork

    def with_zoo(self, listed: dict[str, Entry]) -> "Suite":
        """With these models in place of the catalog's, which still describes those that it has."""
        known, default = self.catalog.models, self.catalog.default
        models = {name: known.get(name) or entry.over(default) for name, entry in listed.items()}
        return replace(self, catalog=self.catalog.model_copy(update={"models": models}))

    def entry(self, name: str) -> Entry:
        entry = self.catalog.models.get(name, self.catalog.default)
        return entry if entry.build or entry.loader else entry.model_copy(update={"loader": self.loader})
