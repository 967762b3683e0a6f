"""The differences between two runs' generated code, with those that are alike taken together."""

import difflib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

CONTEXT = 2  # lines
# Where a graph, a kernel or a wrapper begins. Comparing these first keeps a large model's diff quick.
SECTION = re.compile(r"^(?=# Graph \d|\w+ = async_compile\.|def \w|class \w)", re.MULTILINE)
NUMBERED = re.compile(r"\b([A-Za-z_]\w*?)_?\d+\b")  # a name like tmp12 or buf3
GENERATED_NAME = re.compile(r"tmp|tmp_acc|buf|arg\d+|primals|(in_|out_|in_out_)ptr|x|(cpp|triton)_\w+")


@dataclass
class Hunk:
    section: str  # its first line
    lines: list[str]  # of the first of its kind, each beginning with a space, - or +
    cases: Counter[str] = field(default_factory=Counter)  # how often each has it


def distinct_hunks(cases: Iterable[tuple[str, str, str]]) -> list[Hunk]:
    """From each case's name, old code and new code. Hunks are alike if only generated names differ."""
    hunks: dict[str, Hunk] = {}
    for name, old, new in cases:
        for section, lines in _hunks(old, new):
            hunks.setdefault(_kind(lines), Hunk(section, lines)).cases[name] += 1
    return sorted(hunks.values(), key=lambda hunk: -hunk.cases.total())


def _hunks(old: str, new: str) -> Iterator[tuple[str, list[str]]]:
    before, after = SECTION.split(old), SECTION.split(new)
    for tag, i, j, k, m in difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        gone, come = before[i:j], after[k:m]
        if len(gone) != len(come):
            gone, come = ["".join(gone)], ["".join(come)]
        for then, now in zip(gone, come, strict=True) if tag != "equal" else ():
            diff = difflib.unified_diff(then.splitlines(), now.splitlines(), n=CONTEXT, lineterm="")
            for is_heading, lines in itertools.groupby(list(diff)[2:], lambda line: line.startswith("@@")):
                if not is_heading:
                    yield (now or then).partition("\n")[0].partition(" = ")[0], list(lines)


def _kind(lines: list[str]) -> str:
    """The changed lines, with generated names numbered in the order in which they come."""
    names: dict[str, str] = {}

    def renumbered(match: re.Match[str]) -> str:
        return (
            names.setdefault(match[0], f"<{len(names)}>") if GENERATED_NAME.fullmatch(match[1]) else match[0]
        )

    return NUMBERED.sub(renumbered, "\n".join(line[0] + line[1:].strip() for line in lines if line[0] != " "))
