"""When two failures are the same one."""

import re
from collections.abc import Iterable

from compilebench.result import Result, Status

TRIAGED = (
    Status.FAIL_ACCURACY,
    Status.FAIL_TO_RUN,
    Status.CRASH,
    Status.TIMEOUT,
    Status.FLAKY,
    Status.EAGER_FAIL_TO_RUN,
)
RAISED = (Status.FAIL_TO_RUN, Status.EAGER_FAIL_TO_RUN, Status.MODEL_FAIL_TO_LOAD)

# What stands before and after an exception's own message.
PREAMBLE = re.compile(
    r"^((call \d+|a repeated call|rank \d+|BackendCompilerFailed|backend=.*? raised|InductorError): )*"
)
AFTERWORD = re.compile(r" (from user code:|While executing|Original traceback:|args\[0\]:|Explanation:).*")
PARTICULARS = re.compile(r"/\S*/\S+|\[[\d, ]*\]|\([\d, ]*\)|0x[\da-f]+|(?<![A-Za-z\d])\d[\d.e+-]*")
GIST_LENGTH = 160


def message(reason: str) -> str:
    """An exception as it was raised, without the compiler's wrapping."""
    return AFTERWORD.sub("", PREAMBLE.sub("", reason))


def gist(reason: str) -> str:
    """A reason without the sizes, addresses and paths that differ from model to model."""
    return PARTICULARS.sub("#", message(reason))[:GIST_LENGTH]


def grouped(results: Iterable[Result]) -> list[list[Result]]:
    """The failures, by status and reason."""
    groups: dict[tuple[Status, str], list[Result]] = {}
    for result in results:
        if result.status.is_failure:
            groups.setdefault((result.status, gist(result.reason)), []).append(result)
    return list(groups.values())


def symptom(result: Result) -> tuple[object, ...]:
    """What a failure keeps when its model is cut down, where a buffer may become an input or an output."""
    if wrong := result.wrong:
        family = {"input": "output", "state": "output", "stepped": "gradient"}.get(wrong.role, wrong.role)
        return result.status, family, wrong.test == "form"
    return result.status, gist(result.reason) if result.status in RAISED else ""
