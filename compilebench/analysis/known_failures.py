"""Whether a case that failed in both runs, with one status, still fails in the same way."""

from compilebench.records import failures
from compilebench.records.result import Mismatch, Result, Status

ERROR_FACTOR = 4  # a smaller move may be eager's own rounding, which the error is measured against
# Where a case timed out or ran out of memory, and which attempt of a flaky one failed, is a matter of chance.
TOLD_BY_REASON = (*failures.RAISED, Status.CRASH, Status.NOT_COMPILED)


def fails_otherwise(old: Result, new: Result, same_inputs: bool) -> bool:
    """The size of an error compares only on the same inputs."""
    if new.status in TOLD_BY_REASON:
        return not failures.reads_alike(old.reason, new.reason)
    if new.status is not Status.FAIL_ACCURACY:
        return False
    if old.wrong and new.wrong:
        if _place(old.wrong) != _place(new.wrong):
            return True
        if new.wrong.test == "form" and not failures.reads_alike(old.reason, new.reason):
            return True
        # The error ratio is the worst of everything that was seen, so it may hide this one's growth.
        if (
            same_inputs
            and old.wrong.test == new.wrong.test
            and _apart(old.wrong.tolerance, new.wrong.tolerance)
        ):
            return True
    return same_inputs and _apart(old.error_ratio, new.error_ratio)


def _place(wrong: Mismatch) -> tuple[str, str, bool]:
    return wrong.role, wrong.name, wrong.test == "form"


def _apart(one: float | None, other: float | None) -> bool:
    return bool(one and other and max(one, other) > ERROR_FACTOR * min(one, other))
