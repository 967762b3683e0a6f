"""What every report says of a case in the newest run, beyond its row."""

import math
import os
from typing import NamedTuple

from compilebench.records.result import Result
from compilebench.runs.folder import Run
from compilebench.runs.history import History
from compilebench.runs.rows import Row
from compilebench.text import printable, redact
from compilebench.views.detail import labelled_facts

TAIL_LINES = 80
LINE_BYTES = 150  # on average, so a tail of longer lines has fewer


class Fact(NamedTuple):
    name: str
    text: str
    items: list[str]  # a list that belongs to it, and may be long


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


def facts(result: Result, run: Run) -> list[Fact]:
    """What `show` says of a case, apart from the status and the repro command, which stand above it."""
    if work := result.work:
        largest_first = dict(sorted(work.by_module.items(), key=lambda item: -item[1]))
        result = result.model_copy(update={"work": work.model_copy(update={"by_module": largest_first})})
    found: list[Fact] = []
    for name, text in labelled_facts(result, run):
        if not name:
            found[-1].items.append(text)
        elif name not in ("status", "repro", "pays back"):
            found.append(Fact(name, text, []))
        if name == "speedup" and (words := payback(result)[1]):
            found.append(Fact("pays back", f"after {words} calls" if result.payback_calls else words, []))
    return found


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
