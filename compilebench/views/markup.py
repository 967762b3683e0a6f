"""Keeps users' text as text in Markdown."""

import re

from compilebench.text import printable

# Any sign but light punctuation, or what could begin emphasis, a link, an emoji or a reference to an issue.
MAY_BE_MARKUP = re.compile(r"[^\w .,;:()+/-]|\b_|_\b|www\.|://|:\S+:|\bgh-\d", re.IGNORECASE)


def plain(text: str) -> str:
    """For the middle of a line: prose as it is, and anything else as a code span."""
    return code(text) if MAY_BE_MARKUP.search(text) else text


def code(text: str) -> str:
    """Only in a code span is text safe from every extension: mentions, links, emoji and maths."""
    text = " ".join(printable(text).split())
    ticks = _backticks(text, 1)
    padding = " " if len(ticks) > 1 else ""
    return text and f"{ticks}{padding}{text}{padding}{ticks}"


def fenced(text: str, language: str = "text") -> str:
    text = printable(text)
    return f"{_backticks(text, 3)}{language}\n{text}\n{_backticks(text, 3)}"


def _backticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])
