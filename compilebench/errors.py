"""The error that users see without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """The command, an input file or the installation is wrong. The message names the cause."""


def unknown(what: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a misspelt name, with the nearest known ones."""
    by_folded = {candidate.lower(): candidate for candidate in known}
    near = difflib.get_close_matches(name.lower(), by_folded, n=3)
    near = near or [folded for folded in by_folded if name.lower() in folded][:3]
    if near:
        return UserError(
            f"unknown {what} {name!r}. Did you mean {', '.join(map(by_folded.__getitem__, near))}?"
        )
    choices = f" Choose from {', '.join(by_folded.values())}." if 0 < len(by_folded) <= 12 else ""
    return UserError(f"unknown {what} {name!r}.{choices}")
