"""Runs one case of a run folder under each torch that a bisection asks for."""

from collections.abc import Callable, Sequence
from pathlib import Path

from compilebench.analysis.changes import Thresholds
from compilebench.drivers.bisection import Outcome, Trial, judged, judged_for_speed
from compilebench.drivers.installation import Installation, located
from compilebench.errors import UserError
from compilebench.records.result import Result
from compilebench.runs import folder
from compilebench.runs.rows import Row, row_of_result


class Trials:
    def __init__(
        self,
        names: Sequence[str],
        words: Sequence[str],
        sought: Result,
        thresholds: Thresholds | None,
        out: Path,
        say: Callable[[str], None],
    ) -> None:
        """`words` make `run` repeat the case. With `thresholds`, a slower case is bad too."""
        self.labels = list(names)  # with the version of each torch that has run
        self._paths = list(map(located, names))
        self._words = words
        self._sought = sought
        self._thresholds = thresholds
        self._out = out
        self._say = say
        self._first: Row | None = None

    def attempt(self, place: int) -> Outcome:
        outcome, why = self._trial(place)
        self._say(f"{outcome:<8}{self.labels[place]}: {why}")
        return outcome

    def folder(self, place: int) -> Path:
        return self._out / str(place + 1)

    def _trial(self, place: int) -> Trial:
        try:
            with Installation.at(self._paths[place]).running(
                self._words, self.folder(place), lambda _: None
            ) as sweep:
                if failure := sweep.failure():
                    return Trial(Outcome.SKIPPED, failure)
        except UserError as error:
            return Trial(Outcome.SKIPPED, str(error))
        run = folder.read(self.folder(place))
        self.labels[place] += f" (torch {run.manifest.environment.torch_version})"
        [result] = run.results
        if not result or not self._thresholds:
            return judged(result, self._sought.status)
        row = row_of_result(result, run.manifest)
        if row.speedup and not self._first:
            self._first = row
        return judged_for_speed(row, self._first or row, self._thresholds)
