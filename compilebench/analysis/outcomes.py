"""A status and a count of graph breaks for each case, from a run or from a file."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import get_args

from compilebench.errors import UserError, unknown
from compilebench.records.case import Dtype, Mode
from compilebench.records.result import Result, Status
from compilebench.runs.folder import UNFINISHED, Run
from compilebench.runs.rows import Row
from compilebench.runs.tables import Line, Table, word
from compilebench.runs.upstream import accuracy_row, filled

BY_CASE = ("case", "status")
BY_NAME = ("name", "accuracy")  # upstream's
CASE_ID = re.compile(
    rf"[^/]+/.+/.+/({'|'.join(get_args(Mode))})/({'|'.join(get_args(Dtype))})/.+", re.IGNORECASE
)
STATUSES = {word(status): status.value for status in Status}
UNCHECKED_PASS = "pass_due_to_skip"
# Upstream keeps adding ways to fail, so those are known by their look.
UPSTREAM_STATUS = re.compile(rf"{UNCHECKED_PASS}|(\w*_)?(fail|failed|error|oom|differ|not)(_\w*)?")
# These got as far as a count of graph breaks. For any other status, a 0 in upstream's format is a filler.
COUNTED = (Status.PASS, UNCHECKED_PASS, Status.FAIL_ACCURACY, Status.NOT_COMPILED, Status.INCONCLUSIVE)


@dataclass(frozen=True)
class Outcome:
    status: str
    graph_breaks: int | None
    reason: str = ""
    cells: Row = field(default_factory=dict)  # its whole row

    @property
    def unfinished(self) -> bool:
        """Only results.csv gives a reason, and only an unfinished case is `skipped` in our other files."""
        return self.status == Status.SKIPPED and self.reason in (UNFINISHED, "")


def of_table(table: Table) -> dict[str, Outcome]:
    key, status = table.layout
    outcomes = {}
    for name, line in table.by(key).items():
        if table.layout == BY_CASE and not CASE_ID.fullmatch(name):
            raise line.error(
                f"{name!r} is not a case id, which is like SUITE/MODEL/inductor/inference/float32/cpu."
            )
        found, breaks = _status(line, status), line.count("graph_breaks")
        if table.layout == BY_NAME and found not in COUNTED:
            breaks = breaks or None
        outcomes[name] = Outcome(found, breaks, line.cells.get("reason", ""), line.cells)
    return outcomes


def of_run(run: Run, by_name: bool) -> dict[str, Outcome]:
    outcomes = {}
    for result in run.results:
        key = upstream_name(result) if by_name else result.case.id
        if key in outcomes:
            raise UserError(
                f"{run.path} has several cases of {key}, and a file in upstream's format has room for one. "
                "Use an expected file that is keyed by case: --update creates one."
            )
        cells = accuracy_row(result)
        outcomes[key] = Outcome(result.status.value, cells["graph_breaks"], result.reason, filled(cells))
    return outcomes


def upstream_name(result: Result) -> str:
    return str(accuracy_row(result)["name"])


def spellings(typed: Collection[str], real: Iterable[str]) -> dict[str, str]:
    """The real name that each typed one stands for. Letter case counts only where it tells two apart."""
    exact = set(real)
    spare = {name.casefold(): name for name in sorted(exact.difference(typed))}
    return {name: name if name in exact else spare.pop(name.casefold(), name) for name in typed}


def _status(line: Line, column: str) -> str:
    text = line.text(column)
    if word(text) in STATUSES:
        return STATUSES[word(text)]
    if column in BY_NAME and UPSTREAM_STATUS.fullmatch(word(text)):
        return word(text).replace("_oom", "_OOM")
    raise line.error(str(unknown("status", text, STATUSES.values())))
