"""Reads triage's conclusions back from the bug reports that it left in a run folder."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from compilebench.runs.folder import BUG_REPORT, Run
from compilebench.text import redact

ATEN = "aten"  # the heading of the ATen operators that triage blames
MOST_READ = 2**18  # characters
FENCE = re.compile(r"`{3,}(?=\w*$)")
SPAN = re.compile(r"(?:- (?P<name>\w+): )?(?P<ticks>`+) ?(?P<text>.+?) ?(?P=ticks)")


class Triaged(NamedTuple):
    file: Path
    case: str  # the id of the one that was looked into
    conclusions: dict[str, str]  # by heading
    workaround_code: str

    @property
    def operators(self) -> list[str]:
        return self.conclusions.get(ATEN, "").split()

    def facts(self, case: str) -> list[tuple[str, str]]:
        """For the case with this id."""
        other = f", on {self.case}, which raised the same" * (case != self.case)
        return [("triage", f"{self.file}{other}"), *self.conclusions.items()]


def triaged(run: Run) -> dict[str, Triaged]:
    """By the id of each failure. Cases that raised the same exception share a report."""
    failed = {key: result for key, result in run.finished.items() if result.status.is_failure}
    own: dict[str, Triaged] = {}
    shared: dict[str, Triaged] = {}
    for key, result in failed.items():
        file = run.triage(result.case) / BUG_REPORT
        prose, quoted = _sections(_read(file))
        conclusions = {
            (span["name"] or heading).lower(): span["text"]
            for heading in ("Where", "Workaround")
            for span in filter(None, map(SPAN.fullmatch, prose[heading]))
        }
        if conclusions:
            own[key] = Triaged(file, key, conclusions, "\n".join(quoted["Workaround"]))
            shared |= {line: own[key] for line in quoted["What happens"] if line in failed}
    return shared | own


def _read(file: Path) -> str:
    try:
        with file.open(encoding="utf-8", errors="replace") as stream:
            return redact(stream.read(MOST_READ))
    except OSError:
        return ""


def _sections(text: str) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The lines under each heading: those outside code blocks, and those inside."""
    prose: defaultdict[str, list[str]] = defaultdict(list)
    quoted: defaultdict[str, list[str]] = defaultdict(list)
    heading = fence = ""
    for line in text.split("\n"):
        if fence and line == fence:
            fence = ""
        elif fence:
            quoted[heading].append(line)
        elif opening := FENCE.match(line):
            fence = opening[0]
        elif line.startswith("## "):
            heading = line.removeprefix("## ")
        else:
            prose[heading].append(line)
    return prose, quoted
