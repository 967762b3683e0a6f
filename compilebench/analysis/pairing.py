"""Decides which case of one side stands for which of the other."""

from collections import Counter
from collections.abc import Callable, Hashable

from compilebench.analysis.outcomes import spellings
from compilebench.analysis.run_table import Entry, Side
from compilebench.errors import UserError

Pair = tuple[Entry | None, Entry | None]


def pair(old: Side, new: Side) -> list[Pair]:
    """Every entry once, with its partner if it has one."""
    partners = _by_case(old, new) if old.manifest and new.manifest else _by_name(old, new)
    taken = {entry.key for entry in partners.values()}
    return [
        *((partners.get(entry.key), entry) for entry in new.entries),
        *((entry, None) for entry in old.entries if entry.key not in taken),
    ]


def _by_case(old: Side, new: Side) -> dict[str, Entry]:
    """By id. Failing that, by any looser description that fits only one case on each side."""
    partners: dict[str, Entry] = {}
    for describe in (_id, _id_at_any_size, _model):
        before, after = _unique(old, describe), _unique(new, describe)
        taken = {entry.key for entry in partners.values()}
        for description, entry in after.items():
            if description in before and before[description].key not in taken:
                partners.setdefault(entry.key, before[description])
    return partners


def _by_name(old: Side, new: Side) -> dict[str, Entry]:
    before, after = _names(old), _names(new)
    return {
        after[real].key: before[typed] for typed, real in spellings(before, after).items() if real in after
    }


def _names(side: Side) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for entry in side.entries:
        if entries.setdefault(entry.name, entry) is not entry:
            raise UserError(
                f"{side.path} has several cases of {entry.name}, and a CSV does not say which it is of. "
                "Give one of the *_performance.csv files in that folder."
            )
    return entries


def _unique(side: Side, describe: Callable[[Entry], Hashable]) -> dict[Hashable, Entry]:
    described = [(describe(entry), entry) for entry in side.entries]
    counts = Counter(description for description, _ in described)
    return {description: entry for description, entry in described if counts[description] == 1}


def _id(entry: Entry) -> Hashable:
    return entry.key


def _id_at_any_size(entry: Entry) -> Hashable:
    return entry.case and entry.case.model_copy(update={"variant": "", "pretrained": False}).id


def _model(entry: Entry) -> Hashable:
    return entry.case and (entry.case.suite, entry.case.name)
