"""Passes what a worker writes in its private folder on to the run folder, without the secrets in it."""

import codecs
import contextlib
import os
from pathlib import Path

from compilebench.system.redaction import Secrets

PIECE = 2**22  # bytes. One is passed on at a time, so that the supervisor stays responsive


class Relay:
    def __init__(self, source: Path, target: Path, folder: Path | None = None) -> None:
        """Appends to `target`. `folder` is the worker's, which may have set secrets of its own."""
        self._source = source
        self._target = target
        self._folder = folder
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._offset = 0
        self._held = ""
        source.touch()
        target.parent.mkdir(exist_ok=True)
        target.touch()

    def advance(self) -> bool:
        """Whether more is waiting. Text that may turn out to begin a secret is held back."""
        piece = b""
        with contextlib.suppress(FileNotFoundError), self._source.open("rb") as file:
            piece = os.pread(file.fileno(), PIECE, self._offset)
        if piece:
            self._offset += len(piece)
            text = self._held + self._decoder.decode(piece)
            secrets = Secrets(self._folder)
            end = secrets.settled(text)
            self._held = text[end:]
            self._append(secrets.redact(text[:end]))
        return len(piece) == PIECE

    def finish(self) -> None:
        """Once nothing writes to the source any more."""
        while self.advance():
            pass
        self._source.unlink(missing_ok=True)
        held, self._held = self._held + self._decoder.decode(b"", final=True), ""
        self._append(Secrets(self._folder).redact_ending(held))

    def _append(self, text: str) -> None:
        with self._target.open("ab") as file:
            file.write(text.encode("utf-8", "surrogateescape"))
