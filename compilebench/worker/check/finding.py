"""How the checks that follow the first one report a fault."""

from compilebench.records.result import Mismatch
from compilebench.worker.check.judge import Verdict


class FaultError(Exception):
    """The compiled program is wrong. The message is the row's reason, and `check` is what showed it."""

    def __init__(self, reason: str, check: str, mismatch: Mismatch | None = None, ratio: float = 0.0) -> None:
        super().__init__(reason)
        self.check = check
        self.mismatch = mismatch
        self.ratio = ratio

    @classmethod
    def of(cls, verdict: Verdict, check: str, call_name: str, **where: object) -> "FaultError":
        """`where` has the fields of the mismatch by which triage can make the same call."""
        mismatch = verdict.mismatch and verdict.mismatch.model_copy(update=where)
        return cls(verdict.reason(call_name), check, mismatch, verdict.error_ratio)
