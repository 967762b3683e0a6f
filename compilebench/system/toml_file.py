"""Reads a TOML file that a user wrote."""

import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from compilebench.errors import UserError

LARGEST = 2**24
# What editors and web pages put in place of plain spaces and quotes, or leave unseen.
LOOK_ALIKE_CATEGORIES = ("Zs", "Pi", "Pf", "Cf")


def read_toml(path: Path) -> dict[str, Any]:
    text = _text(path)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise UserError(f"{path} is nested too deeply.") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid TOML: {error}.{_look_alike(text)}") from None


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > LARGEST:
            raise UserError(f"{path} is over {LARGEST >> 20} MiB, which is too large.")
        text = path.read_text(encoding="utf-8-sig")
        if "\0" not in text:  # as there is in UTF-16 without a byte-order mark
            return text
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        pass
    raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.")


def _look_alike(text: str) -> str:
    """Names the first such character outside a comment, since the parser's position shows nothing wrong."""
    for number, line in enumerate(text.split("\n"), 1):
        for character in "" if line.isascii() else line.partition("#")[0]:
            if not character.isascii() and unicodedata.category(character) in LOOK_ALIKE_CATEGORIES:
                name = unicodedata.name(character, ascii(character)).lower()
                return f" Line {number} has a {name}, and TOML needs plain spaces and quotes."
    return ""
