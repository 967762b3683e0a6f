"""What the user sees while a sweep runs."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from rich.console import Console
from rich.text import Text
from tqdm import tqdm

from compilebench.records.environment import Environment
from compilebench.records.result import Result
from compilebench.runs.folder import Run
from compilebench.sweep.plan import Planned
from compilebench.views import terminal

BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed} so far, about {remaining} left"
NEARLY = 0.95  # the most of its expected cost that a running case is credited with


class SweepProgress:
    """The bar counts expected seconds, not cases, so that its estimate holds when long cases go first."""

    def __init__(self, out: Console, inspect: Callable[[Environment], None]) -> None:
        """`inspect` sees the environment before anything is planned, and may refuse it."""
        # Its own lock spans processes, for which Python starts a helper that would be taken for an orphan.
        tqdm.set_lock(threading.RLock())
        self._inspect = inspect
        self.run: Run | None = None
        self._out = out
        self._bar: tqdm[Any] | None = None
        self._costs: dict[str, float] = {}
        self._done = 0
        self._done_cost = 0.0
        self._done_seconds = 0.0

    def say(self, *parts: str | Text) -> None:
        with tqdm.external_write_mode(sys.stdout):
            terminal.say(self._out, *parts)

    def describe(self, environment: Environment, is_local: bool = True) -> None:
        self.say(terminal.torch_line(environment))
        if is_local:
            self.say(terminal.machine_line(environment))
        self._inspect(environment)

    def started(self, run: Run, todo: list[Planned]) -> None:
        self.run = run
        self._costs = {item.case.id: item.cost_s for item in todo}
        self.say(f"Running {len(todo)} of {len(run.manifest.cases)} cases into {run.path}")
        total = sum(self._costs.values())
        self._bar = tqdm(
            total=total, bar_format=BAR, disable=None, leave=False, smoothing=0, dynamic_ncols=True
        )

    def advance(self, active_s: dict[str, float]) -> None:
        assert self._bar is not None
        pace = self._done_cost / self._done_seconds if self._done_seconds else 1.0
        running = sum(min(seconds * pace, NEARLY * self._costs[case]) for case, seconds in active_s.items())
        self._bar.n = min(self._done_cost + running, self._bar.total or 0)
        self._bar.set_description_str(f"{self._done}/{len(self._costs)} cases")

    def finished(self, result: Result) -> None:
        assert self.run
        self._done += 1
        self._done_cost += self._costs[result.case.id]
        self._done_seconds += result.elapsed_s or 0
        self.say(terminal.case_line(result, self.run))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
