"""The operators of one or more runs, for a terminal or as a CSV file."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.console import Console

from compilebench.analysis.operators import OperatorRow, core_share, operator_rows
from compilebench.runs.folder import Run
from compilebench.runs.spreadsheets import csv_text
from compilebench.text import printable
from compilebench.views.grid import Column, Grid, Styled, print_grid
from compilebench.views.terminal import say
from compilebench.views.triage_findings import triaged

MOST_NAMED = 6  # blocked models, outside the CSV file


class OperatorTable(NamedTuple):
    rows: list[OperatorRow]
    coverage: str

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "OperatorTable":
        named = {key: found.operators for run in runs for key, found in triaged(run).items()}
        rows = operator_rows((result for run in runs for result in run.finished.values()), named)
        core = {name for run in runs for name in run.manifest.environment.core_operators}
        return cls(rows, core_share(rows, core))

    def csv(self) -> str:
        cells = [
            {"operator": row.name, "cases": row.cases, "passed": row.passed, "failed": row.failed}
            | {"blocks": "; ".join(row.blocks)}
            for row in self.rows
        ]
        return csv_text(cells, "")

    def print(self, out: Console) -> None:
        counts = (Column(name, folds=False, is_figure=True) for name in ("cases", "passed", "failed"))
        texts = (
            (row.name, row.cases, row.passed, row.failed, dtypes_text(row), blocks_text(row))
            for row in self.rows
        )
        rows = [[Styled(printable(str(cell))) for cell in row] for row in texts]
        print_grid(out, Grid([Column("operator"), *counts, Column("dtypes"), Column("blocks")], rows))
        say(out, f"\n{self.coverage}")


def dtypes_text(row: OperatorRow) -> str:
    return " ".join(sorted(row.dtypes))


def blocks_text(row: OperatorRow) -> str:
    more = f" and {len(row.blocks) - MOST_NAMED} more" * (len(row.blocks) > MOST_NAMED)
    return ", ".join(row.blocks[:MOST_NAMED]) + more or "only its own cases" * row.is_at_fault
