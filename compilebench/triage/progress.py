"""What triage prints as it goes, and at the end."""

import time

from rich.console import Console
from rich.text import Text

from compilebench.records.environment import Environment
from compilebench.text import redact
from compilebench.triage.diagnosis import Diagnosis
from compilebench.views.terminal import say, styled, torch_line


class TriageProgress:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._began = time.monotonic()
        self._spinner = console.status("starting")
        if console.is_terminal:
            self._spinner.start()

    def close(self) -> None:
        self._spinner.stop()

    def describe(self, environment: Environment, changes: str) -> None:
        say(self._console, torch_line(environment))
        if changes:
            say(self._console, f"Since the run, these have changed:\n{changes}")

    def began(self, diagnosis: Diagnosis, number: int, count: int) -> None:
        result, self._began = diagnosis.result, time.monotonic()
        say(self._console, f"\n[{number}/{count}] ", styled(result.status), f" {result.case.id}")
        say(self._console, f"  {result.reason}")
        if diagnosis.alike:
            say(self._console, f"  {len(diagnosis.alike)} more raised the same")

    def working(self, step: str) -> None:
        self._spinner.update(Text(step))

    def found(self, heading: str, conclusion: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        say(
            self._console,
            Text(f"  {minutes}:{seconds:02} ", "dim"),
            Text(f"{heading:<11}", "bold"),
            redact(conclusion),
        )

    def summarise(self, diagnoses: list[Diagnosis]) -> None:
        """Cases are put together only where more than their stage is the same."""
        groups: dict[object, list[Diagnosis]] = {}
        for found in diagnoses:
            key = (found.result.status, found.cause) if len(found.cause) > 1 else found.result.case.id
            groups.setdefault(key, []).append(found)
        for group in groups.values():
            cases = [(result, found) for found in group for result in (found.result, *found.alike)]
            cause = ", ".join(dict.fromkeys(group[0].cause)) or "no cause found"
            count = f" ({len(cases)} cases)" if len(cases) > 1 else ""
            say(self._console, "\n", styled(group[0].result.status), f" {cause}{count}")
            for result, found in cases:
                say(self._console, f"  {result.case.id}  {found.folder if found.cause else ''}".rstrip())
