"""What `compare --code` adds: each distinct difference in the generated code."""

from collections.abc import Iterator

from rich.console import Console

from compilebench.analysis.code_diff import distinct_hunks
from compilebench.analysis.comparison import Comparison
from compilebench.runs import folder
from compilebench.text import printable
from compilebench.views.grid import Styled
from compilebench.views.terminal import say, say_each

MOST_NAMED = 10
STYLES = {"-": "red", "+": "green"}


def print_code_diffs(out: Console, comparison: Comparison, labels: dict[str, str]) -> None:
    for hunk in distinct_hunks(_changed_code(out, comparison, labels)):
        names = [name + f" ({count} times)" * (count > 1) for name, count in hunk.cases.items()]
        if len(names) > MOST_NAMED + 1:
            names[MOST_NAMED:] = [f"and {len(names) - MOST_NAMED} more"]
        heading = Styled(printable(f"@@ {hunk.section}, in {', '.join(names)}"), "bold")
        lines = (Styled(printable(line), STYLES.get(line[0], "")) for line in hunk.lines)
        say_each(out, ([line] for line in (heading, *lines, Styled(""))))


def _changed_code(
    out: Console, comparison: Comparison, labels: dict[str, str]
) -> Iterator[tuple[str, str, str]]:
    for case in comparison.cases:
        sides = (comparison.old, case.old), (comparison.new, case.new)
        if case.code_changed:
            old, new = (
                folder.read_code(run.path, row.case) if row and row.case else None for run, row in sides
            )
            if old and new:
                yield labels[case.key], old, new
            else:
                lacking = comparison.new if old else comparison.old
                say(out, f"The code of {case.key} is missing or damaged in {lacking.path / folder.CODE}.\n")
