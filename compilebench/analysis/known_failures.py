"""Whether a case that failed in both runs still fails in the same way."""

from compilebench.records import failures
from compilebench.records.result import Mismatch, Status
from compilebench.runs.rows import FAILED, Row

ERROR_FACTOR = 4  # a smaller move may be eager's own rounding, which the error is measured against
# Where a case timed out or ran out of memory, and which attempt of a flaky one failed, is a matter of chance.
TOLD_BY_REASON = (*failures.RAISED, Status.CRASH, Status.NOT_COMPILED)


def fails_otherwise(old: Row, new: Row, same_inputs: bool) -> bool:
    """The size of an error compares only on the same inputs."""
    if old.status != new.status:
        return FAILED not in (old.status, new.status)
    if new.status in TOLD_BY_REASON:
        return not failures.reads_alike(old.reason, new.reason)
    if new.status != Status.FAIL_ACCURACY:
        return False
    if (before := old.mismatch) and (after := new.mismatch):
        if _place(before) != _place(after):
            return True
        if after.test == "form" and not failures.reads_alike(old.reason, new.reason):
            return True
        # The error ratio is the worst of everything that was seen, so it may hide this one's growth.
        if same_inputs and before.test == after.test and _apart(before.tolerance, after.tolerance):
            return True
    return same_inputs and _apart(old.error_ratio, new.error_ratio)


def _place(wrong: Mismatch) -> tuple[str, str, bool]:
    return wrong.role, wrong.name, wrong.test == "form"


def _apart(one: float | None, other: float | None) -> bool:
    return bool(one and other and max(one, other) > ERROR_FACTOR * min(one, other))
