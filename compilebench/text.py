"""Makes text from models, backends and compilers safe to store and show."""

import re
import signal
from collections.abc import Iterable
from traceback import FrameSummary

from compilebench.system.redaction import Secrets

ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
LONGEST_LINE = 500


def redact(text: str) -> str:
    """`text` without the values of secret-looking environment variables, or passwords in URLs."""
    return Secrets().redact(text)


def printable(text: str) -> str:
    if text.isprintable():
        return str(text)
    return CONTROL.sub("", ESCAPE_SEQUENCE.sub("", text))


def one_line(text: str) -> str:
    return one_line_each([text])[0]


def one_line_each(texts: Iterable[str]) -> list[str]:
    """Searches the environment for secrets only once."""
    secrets = Secrets()
    lines = (" ".join(printable(secrets.redact(text)).split()) for text in texts)
    return [line if len(line) <= LONGEST_LINE else line[: LONGEST_LINE - 3] + "..." for line in lines]


def indented(lines: Iterable[str]) -> str:
    return "\n".join(f"  {line}" for line in lines)


def describe(error: BaseException) -> str:
    """An exception on one line, without the advice that torch appends to every compiler error."""
    message = str(error).partition("Set TORCHDYNAMO_VERBOSE")[0]
    return one_line(f"{type(error).__name__}: {message}" if message else type(error).__name__)


def source_line(frame: FrameSummary) -> str:
    """A library's file is named from its package on."""
    file = re.sub(r".*/(site|dist)-packages/", "", frame.filename)
    return f"{file}:{frame.lineno}" + (f" ({frame.line})" if frame.line else "")


def death(code: int) -> str:
    """How a process ended, from its exit code, which is negative for a signal."""
    return f"exited with code {code}" if code >= 0 else f"died of signal {-code} ({signal.strsignal(-code)})"
