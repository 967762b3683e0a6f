"""Standard output and error that outlast their reader, so that `| head` does not stop a command."""

import errno
import io
import sys
from typing import Any, TextIO

NO_READER = (errno.EPIPE, errno.EIO)  # a pipe that was closed, and a terminal that was


class _Output(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in NO_READER:
                raise
            return len(data)


def replace() -> None:
    if sys.__stdout__ and sys.stdout is sys.__stdout__:
        sys.stdout = _like(sys.__stdout__)
    if sys.__stderr__ and sys.stderr is sys.__stderr__:
        sys.stderr = _like(sys.__stderr__)


def _like(stream: TextIO) -> TextIO:
    buffer = io.BufferedWriter(_Output(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(buffer, stream.encoding, "backslashreplace", line_buffering=True)
