"""What triage has found out about one failure."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from compilebench.records.result import Result

Tell = Callable[[str, str], None]  # a heading, and a conclusion under it

CONFIRMED = "confirmed"
PLACE = "submodule"
STAGE = "stage"
BATCH = "batch"
OPERATOR = "operator"
CAUSE = "cause"
SCRIPT = "script"
WORKAROUND = "workaround"
REPORT = "report"


@dataclass
class Diagnosis:
    result: Result
    folder: Path
    tell: Tell
    alike: list[Result] = field(default_factory=list)  # that raised the same, and were not looked into
    conclusions: dict[str, str] = field(default_factory=dict)
    cause: tuple[str, ...] = ()  # the stage, the step of it and the operator, as far as they are known
    script_output: str | None = None  # set once the script has been seen to fail
    submodule_expression: str = ""
    workaround_code: str = ""
    log_tail: str = ""

    def note(self, heading: str, conclusion: str) -> None:
        self.conclusions[heading] = conclusion
        self.tell(heading, conclusion)
