"""A suite's catalog: everything known about each of its models, as data."""

import math
from pathlib import Path
from typing import Any, get_args

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, field_validator

from compilebench.case import Mode
from compilebench.errors import UserError, unknown
from compilebench.record import Record
from compilebench.toml_file import read_toml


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
    params: PositiveInt | None = None  # at full size
    batch: BatchSizes | None = None  # default: the model's own
    fast: bool = True  # false leaves it out of --fast, whatever it costs
    fast_variant: str = ""  # how --fast shrinks it
    # Measured under --fast. They decide the order, and how many cases start at once.
    cost_s: PositiveFloat = 30.0
    memory_gb: PositiveFloat = 1.0

    @field_validator("batch", mode="before")
    @classmethod
    def _one_size_for_all(cls, value: object) -> object:
        return dict.fromkeys(BatchSizes.model_fields, value) if isinstance(value, int) else value

    def batch_size(self, device: str, fast: bool) -> int | None:
        if not self.batch:
            return None
        if fast:
            return self.batch.fast
        return self.batch.cpu if device == "cpu" else self.batch.gpu


class Checkout(Record):
    """How to take the suite's models from a clone of the project that they come from."""

    models: str  # the folder in it that has a package for each model
    loader: str


class Catalog(Record):
    aliases: tuple[str, ...] = ()
    install: str = ""  # how to get the libraries that the loader imports
    fast_limit_s: PositiveFloat = math.inf  # --fast skips a model that costs more
    checkout: Checkout | None = None
    default: Entry = Entry()  # for the library's models outside the catalog, and for what an entry leaves out
    models: dict[str, Entry]


def read_catalog(path: Path) -> Catalog:
    try:
        catalog = Catalog.model_validate(read_toml(path))
    except ValidationError as error:
        raise UserError(f"{path}: {_explain(error)}") from None
    models: dict[str, Entry] = {}
    for name, entry in catalog.models.items():
        if entry.like and entry.like not in models:
            raise UserError(f"{path}: models.{name}.like: {unknown('earlier model', entry.like, models)}")
        given = {key: getattr(entry, key) for key in entry.model_fields_set}
        models[name] = models.get(entry.like, catalog.default).model_copy(update=given)
    return catalog.model_copy(update={"models": models})


def _explain(error: ValidationError) -> str:
    # A misspelt key is the cause of the missing one that comes with it.
    first = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    *table, key = map(str, first["loc"])
    if first["type"] != "extra_forbidden":
        return f"{'.'.join([*table, key])}: {first['msg']}."
    kind = Catalog if not table else BatchSizes if table[-1] == "batch" else Entry
    hint = " Quote a model's name if it has a dot." if isinstance(first["input"], dict) and table else ""
    return f"{'.'.join(table) or 'at the top'}: {unknown('key', key, kind.model_fields)}{hint}"
