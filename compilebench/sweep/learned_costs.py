"""How long each case took on this machine before, so that the longest can start first.

The catalogs' costs were measured elsewhere, in one configuration. Shards still go by those alone.
"""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pydantic import PositiveFloat, TypeAdapter

from compilebench.errors import UserError
from compilebench.records.case import USER_SUITE, Case
from compilebench.records.environment import Environment
from compilebench.records.result import Result
from compilebench.sweep.cache_home import COSTS, cache_home
from compilebench.sweep.plan import Planned
from compilebench.sweep.request import Request
from compilebench.system.files import digest, write_atomically

UNTIMED_SHARE = 0.5  # of a catalog's cost, with unity builds and no timing
MOST_KEPT = 20_000
SECONDS = TypeAdapter(dict[str, PositiveFloat])


class LearnedCosts:
    """Going without them costs only time, so a file that cannot be read or written is no error."""

    def __init__(self, request: Request, environment: Environment) -> None:
        self._request = request
        self._machine = digest(f"{environment.cpu} {environment.cores} {environment.accelerator}".encode())[
            :12
        ]
        self._seconds = self._read()

    def knows(self, case: Case) -> bool:
        return self._key(case) in self._seconds

    def applied(self, planned: list[Planned]) -> list[Planned]:
        """A case that is new here keeps its catalog's cost, scaled as the others' turned out to be."""
        settings = self._request.options.settings
        learned = [self._seconds.get(self._key(item.case)) if self._seconds else None for item in planned]
        scale = UNTIMED_SHARE if settings.accuracy and not settings.stock_build else 1.0
        if listed := sum(item.cost_s for item, seconds in zip(planned, learned, strict=True) if seconds):
            scale = sum(filter(None, learned)) / listed
        return [
            replace(item, cost_s=seconds or item.cost_s * scale)
            for item, seconds in zip(planned, learned, strict=True)
        ]

    def learn(self, results: Iterable[Result]) -> None:
        """A case that never reached the compiler says nothing of how long it takes once it is mended."""
        new = {self._key(each.case): each.elapsed_s for each in results if each.elapsed_s and each.reference}
        earlier = [(key, seconds) for key, seconds in self._read().items() if key not in new]
        with contextlib.suppress(OSError, UserError):
            if new:
                self._file().parent.mkdir(exist_ok=True)
                kept = dict([*earlier, *new.items()][-MOST_KEPT:])
                write_atomically(self._file(), SECONDS.dump_json(kept).decode())

    def _read(self) -> dict[str, float]:
        with contextlib.suppress(OSError, UserError, ValueError):
            return SECONDS.validate_json(self._file().read_bytes())
        return {}

    def _file(self) -> Path:
        return cache_home() / COSTS / f"{self._machine}.json"

    def _key(self, case: Case) -> str:
        settings = self._request.options.settings
        place = self._request.directory if case.suite == USER_SUITE else ""
        work = settings.accuracy, settings.stock_build, settings.cache, case.batch_size, case.threads
        return digest(f"{case.id} {place} {work}".encode())[:16]
