"""What the user asked a run to do."""

from typing import Any, Literal

from pydantic import Field

from compilebench.record import Record

DEFAULT_TIMEOUT_S = 1800.0


class Selection(Record):
    """Which models."""

    suites: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    fast: bool = False
    torchbench_dir: str | None = None
    only: tuple[str, ...] = ()  # case ids, for --rerun-failed


class Settings(Record):
    """How each case is run. None of it is part of a case's identity."""

    accuracy: bool = False
    cache: Literal["cold", "keep"] = "cold"
    jobs: int | None = None
    timeout: float = DEFAULT_TIMEOUT_S
    memory_limit: int | None = None
    retries: int = 0
    stock_build: bool = False
    max_failures: int | None = None

    def flags(self) -> list[str]:
        """The arguments that ask for these settings, for one case alone."""
        words = []
        for name, value in self.model_dump(exclude_defaults=True, exclude={"jobs", "max_failures"}).items():
            flag = "--" + name.replace("_", "-")
            words += [flag] if value is True else [flag, str(value)]
        return words


class Options(Record):
    selection: Selection = Selection()
    axes: dict[str, list[Any]] = Field(default_factory=dict)  # the values given for each axis of `Case`
    settings: Settings = Settings()
