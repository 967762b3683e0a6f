"""A result while its case is still running."""

from pydantic import ConfigDict

from compilebench.records.hooks import Hook, loss
from compilebench.records.result import Result, Status
from compilebench.text import one_line
from compilebench.worker.check.finding import FaultError
from compilebench.worker.check.judge import Verdict
from compilebench.worker.check.stages import Evidence


class Draft(Result):
    """A result that is filled in as the case goes on, so that one which ends early keeps what it has."""

    model_config = ConfigDict(frozen=False)

    def note(self, *notes: str) -> None:
        self.notes = tuple(dict.fromkeys([*self.notes, *map(one_line, notes)]))

    def note_loss(self, hooks: frozenset[Hook] | set[Hook]) -> None:
        self.note(*(loss({hook}) for hook in Hook if hook in hooks))

    def ended(self, status: Status, reason: str = "") -> Result:
        return Result(**{**dict(self), "status": status, "reason": one_line(reason)})

    def judged(self, verdict: Verdict, evidence: Evidence, call_name: str = "") -> Result:
        self.error_ratio = max(self.error_ratio or 0.0, verdict.error_ratio)
        self.sensitivity = verdict.sensitivity.smallest_error
        self.wrong = self.wrong or verdict.mismatch
        self.decided_by = self.decided_by or evidence.stages[-1]
        self.note(*evidence.notes, *verdict.notes())
        return self.ended(verdict.status, verdict.reason(call_name))

    def faulted(self, fault: FaultError) -> Result:
        self.error_ratio = max(self.error_ratio or 0.0, fault.ratio) if fault.ratio else None
        self.wrong, self.decided_by = fault.mismatch, fault.check
        return self.ended(Status.FAIL_ACCURACY, str(fault))
