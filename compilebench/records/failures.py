"""Decides whether two failures are the same one."""

import re
from collections.abc import Iterable

from compilebench.records.result import Result, Status
from compilebench.text import LONGEST_LINE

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
    r"^(((call|step) \d+|a repeated call|rank \d+|BackendCompilerFailed|backend=.*? raised|InductorError): )*"
)
AFTERWORD = re.compile(r" (from user code:|While executing|Original traceback:|args\[0\]:|Explanation:).*")
PARTICULARS = re.compile(
    r"/\S*/\S+|\[[\d, ]*\]|\([\d, ]*\)|0x[\da-fA-F]+|\b(?=[a-z]*\d)[a-z\d]{24,}\b|(?<![A-Za-z\d])\d[\d.e+-]*"
)
GIST_LENGTH = 160


def message(reason: str) -> str:
    """An exception as it was raised, without the compiler's wrapping."""
    return AFTERWORD.sub("", PREAMBLE.sub("", reason))


def gist(reason: str) -> str:
    """The start of a reason, without the sizes, addresses and paths that differ from model to model."""
    return _general(reason)[:GIST_LENGTH]


def reads_alike(one: str, other: str) -> bool:
    """Whether two reasons differ only in particulars, as far as both were kept."""
    words = [_general(reason).split() for reason in (one, other)]
    kept = [len(found) - 1 for found, reason in zip(words, (one, other), strict=True) if _is_cut(reason)]
    end = min(kept, default=None)
    return words[0][:end] == words[1][:end]


def grouped(results: Iterable[Result]) -> list[list[Result]]:
    """The failures. Those that raised one exception with one message are together, and any other is alone.

    Wrong numbers, crashes and timeouts read alike whatever their cause. So do exceptions whose message is
    missing or cut short.
    """
    groups: dict[object, list[Result]] = {}
    for index, result in enumerate(results):
        if result.status.is_failure:
            text = _general(result.reason)
            is_specific = result.status in RAISED and len(text.split()) > 1 and not _is_cut(result.reason)
            groups.setdefault((result.status, text) if is_specific else index, []).append(result)
    return list(groups.values())


def symptom(result: Result) -> tuple[object, ...]:
    """What a failure keeps when its model is cut down, where a buffer may become an input or an output."""
    if wrong := result.wrong:
        family = {"input": "output", "state": "output", "stepped": "gradient"}.get(wrong.role, wrong.role)
        return result.status, family, wrong.test == "form"
    return result.status, gist(result.reason) if result.status in RAISED else ""


def _general(reason: str) -> str:
    return PARTICULARS.sub("#", message(reason))


def _is_cut(reason: str) -> bool:
    return len(reason) >= LONGEST_LINE and not AFTERWORD.search(reason)
