"""What a report says of each case in the newest run."""

import math
import os
from dataclasses import dataclass
from functools import cached_property

from compilebench.analysis.history import History
from compilebench.analysis.point import NOT_FINISHED, Point, is_failure
from compilebench.records.result import Result
from compilebench.runs.folder import Run
from compilebench.runs.rows import Row, row
from compilebench.text import printable, redact

TAIL_LINES = 80
LINE_BYTES = 150  # on average: a tail of longer lines has fewer


@dataclass(frozen=True)
class Entry:
    result: Result
    point: Point
    run: Run

    @cached_property
    def row(self) -> Row:
        return row(self.result, self.run.manifest)

    @property
    def failed(self) -> bool:
        return is_failure(self.point.status)

    @property
    def unfinished(self) -> bool:
        return self.point.status == NOT_FINISHED

    @property
    def payback_calls(self) -> float | None:
        """How many calls save the wall time of the compile. Infinite unless compiled is surely faster."""
        timing, time = self.result.timing, self.result.compile_time
        if not timing or not time:
            return None
        speedup = timing.speedup
        return (
            math.ceil(time.wall_s / (speedup.eager_s - speedup.compiled_s)) if speedup.low > 1 else math.inf
        )

    @property
    def payback(self) -> str:
        calls = self.payback_calls
        if calls == math.inf:
            return "never" if self.row["speedup_high"] <= 1 else "unclear"
        return "" if calls is None else f"{calls:,}"

    def log_tail(self, lines: int = TAIL_LINES) -> str:
        size = lines * LINE_BYTES
        try:
            with self.run.log(self.result.case).open("rb") as file:
                start = file.seek(max(0, file.seek(0, os.SEEK_END) - 2 * size))
                text = file.read(2 * size).decode(errors="replace")
        except OSError:
            return ""
        # Redacted before the last cut, which would otherwise leave half a secret unrecognised.
        whole = printable(redact(text).replace("\r\n", "\n").replace("\r", "\n")).rstrip()
        tail = "\n".join(whole[-size:].split("\n")[-lines:])
        return f"...\n{tail}" if start or tail != whole else tail


def entries(history: History) -> list[Entry]:
    """Failures first, then unfinished cases, passes and skips."""
    run, points = history.newest, history.nights[-1].points
    found = (Entry(result, points[result.case.id], run) for result in run.results)
    return sorted(found, key=lambda entry: (not entry.failed, not entry.unfinished, not entry.result))
