"""Finds the secrets of the environment in text, in a stream of text, and in a record."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, TypeVar, get_origin
from urllib.parse import quote

from pydantic import BaseModel

R = TypeVar("R", bound=BaseModel)

SECRET_NAME = re.compile(
    r"TOKEN(?!IZER)|SECRET|PASSW|CREDENTIAL|KEY($|_)|AUTH($|_)|COOKIE|(^|_)PAT($|_)", re.IGNORECASE
)
SET_BY_WORKER = "secrets"  # a file in the worker's private folder
URL_PASSWORD = re.compile(r"://[^/\s:@]+:[^/\s@]+@")
SHORTEST_SECRET = 6
LONGEST_URL = 8192
# Fields that hold an identity or compilebench's own words, on which readers depend.
VERBATIM = frozenset({"case", "role", "phases", "dtype", "reference", "compiled_digest"})


def report_new_secrets(folder: Path) -> None:
    """From now on, tell `Secrets(folder)` of each that this process sets, as `load_dotenv` does.

    Each is written down before it is set, so whoever has read some output can already know the secrets in it.
    """
    putenv = os.putenv

    def report_and_set(name: Any, value: Any) -> None:
        if SECRET_NAME.search(os.fsdecode(name)):
            with (folder / SET_BY_WORKER).open("a") as file:
                file.write(json.dumps([os.fsdecode(name), os.fsdecode(value)]) + "\n")
        putenv(name, value)

    os.putenv = report_and_set


class Secrets:
    """The values of secret-looking environment variables, and passwords in URLs."""

    def __init__(self, worker_folder: Path | None = None) -> None:
        values = [(name, value) for name, value in os.environ.items() if SECRET_NAME.search(name)]
        if worker_folder and (file := worker_folder / SET_BY_WORKER).exists():
            values += map(json.loads, file.read_text().split("\n")[:-1])  # the last line may be unfinished
        self._names = {form: name for name, value in values for form in _forms(value)}

    def redact(self, text: str) -> str:
        text = self._pattern(text).sub(lambda found: f"<${self._names[found[0]]}>", text)
        return URL_PASSWORD.sub("://<credentials>@", text)

    def redact_ending(self, text: str) -> str:
        """For the end of a stream, which may have been cut off in the middle of a secret."""
        text = self.redact(text)
        start = self._unfinished(text)
        return text if len(text) - start < SHORTEST_SECRET else f"{text[:start]}<cut off>"

    def redact_record(self, record: R) -> R:
        fields = type(record).model_fields.items()
        names = (
            n for n, field in fields if n not in VERBATIM and get_origin(field.annotation) is not Literal
        )
        return record.model_copy(update={name: self._redact_value(getattr(record, name)) for name in names})

    def are_in(self, content: bytes) -> bool:
        return any(os.fsencode(form) in content for form in self._names)

    def settled(self, text: str) -> int:
        """How much of a stream's `text` can be redacted on its own, whatever comes next."""
        last_word = max(len(text) - LONGEST_URL, *(text.rfind(space) + 1 for space in " \t\r\n"))
        end = min(last_word, self._unfinished(text))
        spans = [
            found.span() for each in (self._pattern(text), URL_PASSWORD) for found in each.finditer(text)
        ]
        for start, stop in sorted(spans, reverse=True):
            if start < end < stop:
                end = start
        return end

    def _pattern(self, text: str) -> re.Pattern[str]:
        """Of the secrets that are there, since a plain search is much faster than a regular expression."""
        present = sorted((form for form in self._names if form in text), key=len, reverse=True)
        return re.compile("|".join(map(re.escape, present)) or r"\A(?!)")

    def _unfinished(self, text: str) -> int:
        """Where the beginning of a secret runs into the end of `text`, or else its length."""
        earliest = len(text)
        for form in self._names:
            start = text.find(form[0], max(0, len(text) - len(form) + 1))
            while 0 <= start < earliest and not form.startswith(text[start:]):
                start = text.find(form[0], start + 1)
            if 0 <= start < earliest:
                earliest = start
        return earliest

    def _redact_value(self, value: Any) -> Any:
        if isinstance(value, BaseModel):
            return self.redact_record(value)
        if isinstance(value, dict):
            return {self._redact_value(key): self._redact_value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self._redact_value, value))
        return self.redact(value) if type(value) is str else value  # a status is a subclass


def _forms(value: str) -> set[str]:
    """As it may be printed: whole or a line at a time, and escaped up to twice."""
    parts = {value, value.strip(), " ".join(value.split()), *map(str.strip, value.splitlines())}
    forms = {part for part in parts if len(part) >= SHORTEST_SECRET}
    return _escaped(_escaped(forms)) | {quote(os.fsencode(form), safe="") for form in forms}


def _escaped(texts: Iterable[str]) -> set[str]:
    """Python escapes an apostrophe only in a string that also has a double quote."""
    return {
        form
        for text in texts
        for form in (
            text,
            repr(text)[1:-1],
            repr(f'"{text}')[2:-1],
            repr(os.fsencode(text))[2:-1],
            json.dumps(text)[1:-1],
            json.dumps(text, ensure_ascii=False)[1:-1],
        )
    }
