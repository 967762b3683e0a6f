"""What the user asked a run to do."""

import re
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import AliasChoices, Field

from compilebench.errors import UserError
from compilebench.records.base import Record
from compilebench.records.case import EVERY_DTYPE
from compilebench.records.script import DEFAULT_STEPS
from compilebench.records.suite import Entry

DEFAULT_TIMEOUT_S = 1800.0
# The flag that gives a suite a source directory, and what messages call that directory.
SOURCE_DIR_FLAG, SOURCE_DIR_NOUN = "--torchbench-dir", "TorchBench checkout"

UpstreamDefault = Literal["cudagraphs", "tf32"]


class Selection(Record):
    """Which models."""

    suites: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    scripts: tuple[str, ...] = ()  # each a command line
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    fast: bool = False
    zoo: bool = False  # a suite's models are all that its library has, at the sizes of `fast`
    tune: bool = False  # each model is compiled in the few ways that are worth trying
    source_dir: str | None = Field(
        default=None, validation_alias=AliasChoices("source_dir", "torchbench_dir")
    )
    batch_sizes: dict[str, int] = Field(default_factory=dict)  # by model, in lower case
    shard: tuple[int, int] | None = None  # which, counted from 1, and of how many
    only: tuple[str, ...] = ()  # case ids, for --rerun-failed
    upstream_defaults: tuple[UpstreamDefault, ...] = ()  # which --output brings to the cases on a GPU

    @property
    def names_models(self) -> bool:
        return bool(self.models or self.only or (self.scripts and not self.suites))

    @property
    def is_small(self) -> bool:
        """Whether models have the batch sizes and variants of --fast."""
        return self.fast or self.zoo

    def keeps(self, name: str) -> bool:
        """Whether a model's name gets past the patterns of -k and -x."""
        included, excluded = _matches("-k", self.include, name), _matches("-x", self.exclude, name)
        return (included or not self.include) and not excluded


def _matches(flag: str, expressions: tuple[str, ...], name: str) -> bool:
    try:
        patterns = [re.compile(expression, re.IGNORECASE) for expression in expressions]
    except re.error as error:
        raise UserError(f"{flag} {error.pattern!r} is not a regular expression: {error}.") from None
    return any(pattern.search(name) for pattern in patterns)


class Settings(Record):
    """How each case is run. None of it is part of a case's identity."""

    accuracy: bool = False
    cache: Literal["cold", "keep"] = "cold"
    jobs: int | None = None
    timeout: float = DEFAULT_TIMEOUT_S
    memory_limit: int | None = None
    retries: int = 0
    stock_build: bool = False
    repeat: int | None = None
    warm_start: bool = False
    export_profiler_trace: bool = False
    max_failures: int | None = None
    budget: float | None = None  # seconds
    coverage: bool = False
    steps: int = DEFAULT_STEPS  # for which a script is followed

    def of(self, entry: Entry) -> "Settings":
        """The time of a few tiny samples is that of calling them, so an operator gets only a verdict."""
        return self.model_copy(update={"accuracy": True, "warm_start": False}) if entry.is_operator else self

    def flags(self) -> list[str]:
        """The arguments that ask for these settings, for one case alone."""
        words = []
        of_sweep = {"jobs", "max_failures", "budget", "coverage"}
        for name, value in self.model_dump(exclude_defaults=True, exclude=of_sweep).items():
            flag = "--" + name.replace("_", "-")
            words += [flag] if value is True else [flag, str(value)]
        return words


class Options(Record):
    selection: Selection = Selection()
    axes: dict[str, list[Any]] = Field(default_factory=dict)  # the values given for each axis of `Case`
    settings: Settings = Settings()

    @property
    def varied_axes(self) -> set[str]:
        several = {name for name, values in self.axes.items() if len(values) > 1}
        return several | {"dtype"} if EVERY_DTYPE in self.axes.get("dtype", ()) else several

    def narrowed(self, case_ids: Iterable[str]) -> "Options":
        """The same options for these cases alone, whatever shard they were in."""
        selection = self.selection.model_copy(update={"only": tuple(case_ids), "shard": None})
        return self.model_copy(update={"selection": selection})

    def with_upstream_defaults(self, defaults: tuple[UpstreamDefault, ...]) -> "Options":
        selection = self.selection.model_copy(update={"upstream_defaults": defaults})
        return self.model_copy(update={"selection": selection})

    def with_settings(self, **changed: Any) -> "Options":
        return self.model_copy(update={"settings": self.settings.model_copy(update=changed)})


class Cluster(Record):
    """What to ask of Slurm for each shard."""

    shards: int = 4
    partition: str | None = None
    gpus: int | None = None
    cpus: int | None = None
    minutes: int = 240


def changes(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """A line for each setting that is not the same."""
    return [
        f"{name}: was {then.get(name)}, is now {now.get(name)}"
        for name in {**then, **now}
        if then.get(name) != now.get(name)
    ]
