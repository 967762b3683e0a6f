"""The time and memory that each case took on this machine, so that the longest start first and all fit.

The catalogs' costs were measured elsewhere, in one configuration. Shards still go by those alone.
"""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import NonNegativeInt, PositiveFloat, TypeAdapter

from compilebench.catalog.suites import listed_operators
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


class Spent(NamedTuple):
    seconds: PositiveFloat
    peak_bytes: NonNegativeInt  # 0 where it says nothing of what the case needs
    operators: str = ""  # that it executed, with their dtypes


FILE = TypeAdapter(dict[str, Spent])


class LearnedCosts:
    """Going without them costs only time, so a file that cannot be read or written is no error."""

    def __init__(self, request: Request, environment: Environment) -> None:
        self._request = request
        machine = f"{environment.cpu} {environment.cores} {environment.accelerator}"
        self._machine = digest(machine.encode())[:12]
        self._spent = self._read()

    def knows(self, case: Case) -> bool:
        return self._key(case) in self._spent

    def applied(self, planned: list[Planned]) -> list[Planned]:
        """A case that is new here keeps its catalog's cost, scaled as the others' turned out to be."""
        settings = self._request.options.settings
        known = {item: spent for item in planned if (spent := self._spent.get(self._key(item.case)))}
        scale = UNTIMED_SHARE if settings.accuracy and not settings.stock_build else 1.0
        if known:
            scale = sum(spent.seconds for spent in known.values()) / sum(item.cost_s for item in known)
        every = ((item, known.get(item, Spent(item.cost_s * scale, 0))) for item in planned)
        return [
            replace(item, cost_s=spent.seconds, memory_bytes=spent.peak_bytes or item.memory_bytes)
            for item, spent in every
        ]

    def operators(self, planned: list[Planned]) -> dict[str, list[str]]:
        """By case id: what it executed here, or else what its suite lists for float32 inference."""
        listed = {suite.name: listed_operators(suite) for suite in self._request.suites}
        learned = ((item.case, self._spent.get(self._key(item.case))) for item in planned)
        return {
            case.id: ((spent and spent.operators) or listed.get(case.suite, {}).get(case.name, "")).split()
            for case, spent in learned
        }

    def learn(self, results: Iterable[Result]) -> None:
        """A case that never reached the compiler says nothing of how long it takes once it is mended.

        On an accelerator the estimate of memory serves for the card too, where the host's peak would not.
        """
        new = {
            self._key(each.case): Spent(
                each.elapsed_s,
                (each.peak_rss_bytes or 0) if each and each.case.device == "cpu" else 0,
                " ".join(sorted(each.operators.with_dtypes)) if each.operators else "",
            )
            for each in results
            if each.elapsed_s and each.reference
        }
        if not new:
            return
        earlier = [(key, spent) for key, spent in self._read().items() if key not in new]
        kept = dict([*earlier, *new.items()][-MOST_KEPT:])
        with contextlib.suppress(OSError, UserError):
            write_atomically(self._file(), FILE.dump_json(kept).decode())

    def _read(self) -> dict[str, Spent]:
        with contextlib.suppress(OSError, UserError, ValueError):
            return FILE.validate_json(self._file().read_bytes())
        return {}

    def _file(self) -> Path:
        return cache_home() / COSTS / f"{self._machine}.json"

    def _key(self, case: Case) -> str:
        settings = self._request.options.settings
        place = self._request.directory if case.suite == USER_SUITE else ""
        work = settings.accuracy, settings.stock_build, settings.cache, case.batch_size, case.threads
        return digest(f"{case.id} {place} {work}".encode())[:16]
