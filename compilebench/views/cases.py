"""What every report says of a case in the newest run, beyond its row."""

import math
import os

from compilebench.records.result import Result
from compilebench.runs.folder import Run
from compilebench.runs.history import History
from compilebench.runs.rows import Row
from compilebench.text import printable, redact

MOST_LEADING_ADVICE = 3  # advice on more models than this follows the results, and is folded
TAIL_LINES = 80
LINE_BYTES = 150  # on average, so a tail of longer lines has fewer


def worst_first(history: History) -> list[tuple[Row, Result]]:
    """Failures first, then unfinished cases, passes and skips."""
    rows = history.nights[-1].rows
    cases = ((rows[result.case.id], result) for result in history.newest.results)
    return sorted(cases, key=lambda case: (not case[0].failed, not case[0].unfinished, not case[0].passed))


def payback(result: Result) -> tuple[float | None, str]:
    """How many calls save the wall time of the compile, as a number and in words."""
    if not result.timing or not result.compile_time:
        return None, ""
    if (calls := result.payback_calls) is None:
        return math.inf, "never" if result.timing.speedup.high <= 1 else "unclear"
    return calls, f"{calls:,}"


def log_tail(result: Result, run: Run, lines: int = TAIL_LINES) -> str:
    size = lines * LINE_BYTES
    try:
        with run.log(result.case).open("rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - 2 * size))
            text = file.read(2 * size).decode(errors="replace")
    except OSError:
        return ""
    # It is redacted before the last cut, which would otherwise leave half a secret unrecognised.
    whole = printable(redact(text).replace("\r\n", "\n").replace("\r", "\n")).rstrip()
    tail = "\n".join(whole[-size:].split("\n")[-lines:])
    return f"...\n{tail}" if start or tail != whole else tail
