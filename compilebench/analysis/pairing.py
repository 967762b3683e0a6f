"""Decides which case of one run stands for which of the other."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable

from compilebench.errors import UserError
from compilebench.records.case import Case
from compilebench.runs.rows import Row
from compilebench.runs.run_table import RunTable
from compilebench.runs.upstream import upstream_name

Pair = tuple[Row | None, Row | None]


def pair(old: RunTable, new: RunTable) -> list[Pair]:
    """Every row once, with its partner if it has one."""
    partners = _by_case(old, new) if old.manifest and new.manifest else _by_name(old, new)
    taken = {row.key for row in partners.values()}
    return [
        *((partners.get(key), row) for key, row in new.rows.items()),
        *((row, None) for key, row in old.rows.items() if key not in taken),
    ]


def name_of(row: Row) -> str:
    """The model's name as upstream's files have it."""
    return upstream_name(row.case) if row.case else row.key


def spellings(typed: Collection[str], real: Iterable[str]) -> dict[str, str]:
    """The real name that each typed one stands for. Letter case counts only where it tells two apart."""
    exact = set(real)
    spare = {name.casefold(): name for name in sorted(exact.difference(typed))}
    return {name: name if name in exact else spare.pop(name.casefold(), name) for name in typed}


def _by_case(old: RunTable, new: RunTable) -> dict[str, Row]:
    """By id. Failing that, by any looser description that fits only one case on each side."""
    partners = {key: old.rows[key] for key in new.rows if key in old.rows}
    for describe in (_id_at_any_size, _model):
        if len(partners) in (len(old.rows), len(new.rows)):
            break
        before, taken = _unique(old, describe), {row.key for row in partners.values()}
        for description, row in _unique(new, describe).items():
            if description in before and before[description].key not in taken:
                partners.setdefault(row.key, before[description])
    return partners


def _by_name(old: RunTable, new: RunTable) -> dict[str, Row]:
    before, after = _names(old), _names(new)
    return {
        after[real].key: before[typed] for typed, real in spellings(before, after).items() if real in after
    }


def _names(run: RunTable) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for row in run.rows.values():
        if rows.setdefault(name_of(row), row) is not row:
            raise UserError(
                f"{run.path} has several cases of {name_of(row)}, and a CSV does not say which it is of. "
                "Give one of the *_performance.csv files in that folder."
            )
    return rows


def _unique(run: RunTable, describe: Callable[[Case], Hashable]) -> dict[Hashable, Row]:
    described = [(describe(row.case), row) for row in run.rows.values() if row.case]
    counts = Counter(description for description, _ in described)
    return {description: row for description, row in described if counts[description] == 1}


def _id_at_any_size(case: Case) -> Hashable:
    return case.model_copy(update={"variant": "", "pretrained": False}).id


def _model(case: Case) -> Hashable:
    return case.suite, case.name
