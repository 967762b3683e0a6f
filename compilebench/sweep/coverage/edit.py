"""What has changed since a run recorded its coverage, and which of its cases that can affect."""

import functools
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from compilebench.records import torch_source
from compilebench.records.coverage import START_UP, Coverage, File
from compilebench.sweep.coverage.outline import Outline
from compilebench.sweep.coverage.sources import ABSENT, IN_TORCH, UNKNOWN, Sources

MODULE_LEVEL = "module-level code"
MOST_COMPARED = 50  # files, function by function. Any more count as changed throughout
BUILDS_KERNELS = tuple(IN_TORCH + name for name in (*torch_source.CPP_BUILD, torch_source.TRITON_BUILD))


class ChangedCode(NamedTuple):
    file: str  # or the name of a condition
    part: str  # a function or `MODULE_LEVEL`, or "" for the whole file
    executed_by: int  # in the earlier run
    line: int | None = None  # of a function that is still there

    @property
    def is_function(self) -> bool:
        return self.part not in ("", MODULE_LEVEL)

    def __str__(self) -> str:
        return f"{self.file}: {self.part}" if self.part else self.file


@dataclass
class Edit:
    changes: list[ChangedCode] = field(default_factory=list)
    has_touched_files: bool = False  # even if only their comments
    affected: int = 0
    files: dict[str, File] = field(default_factory=dict)  # the earlier coverage, by today's line numbers
    may_change_builds: bool = False  # so that a kept kernel, though its source is the same, is out of date
    # The functions that these cases must execute again, or else a kept cache has hidden the edit from them.
    due: dict[tuple[str, int], int] = field(default_factory=dict)

    @classmethod
    def since(
        cls, earlier: Coverage, conditions: dict[str, str], sources: Sources, added: Iterable[str] = ()
    ) -> "Edit":
        """`added` are Python files that did not exist then."""
        edit, then, compared = cls(), earlier.conditions, 0
        if changed := [name for name in then | conditions if then.get(name) != conditions.get(name)]:
            edit = cls([ChangedCode(name, "", -1) for name in changed], True, -1, may_change_builds=True)
        for name, file in (dict.fromkeys(added, File(version=ABSENT)) | earlier.files).items():
            if (version := sources.version(name)) == file.version != UNKNOWN:
                edit.files[name] = file
                continue
            before = after = None
            if name.endswith(".py") and version not in (ABSENT, UNKNOWN) and compared < MOST_COMPARED:
                old = b"" if file.version == ABSENT else sources.copy(file.version)
                if old is not None:
                    before, after, compared = Outline.of(old), Outline.of(sources.read(name)), compared + 1
            count, edit.has_touched_files = len(edit.changes), True
            if before and after:
                edit._compare(name, file, before, after)
            else:
                edit._replace(name, file)
            if edit.changes[count:] and (name.startswith(BUILDS_KERNELS) or not (before and after)):
                edit.may_change_builds = True
        return edit

    def _replace(self, name: str, file: File) -> None:
        """Nothing is known of what changed in it, nor of where its functions are now."""
        users = file.loaded | file.whole
        self.changes.append(ChangedCode(name, "", users))
        self.affected |= users
        self.files[name] = File(whole=users & ~START_UP)  # the next start-up is recorded afresh

    def _compare(self, name: str, file: File, before: Outline, after: Outline) -> None:
        old, new = before.functions, after.functions
        callers = {function: file.functions.get(found.line, 0) for function, found in old.items()}
        edited = [f for f in new | old if f not in old or f not in new or old[f].code != new[f].code]
        changes = [
            ChangedCode(name, f, callers.get(f, 0) | file.whole, new[f].line if f in new else None)
            for f in edited
        ]
        reruns_import = before.on_import != after.on_import
        if before.statements != after.statements or (reruns_import and not changes):
            changes.append(ChangedCode(name, MODULE_LEVEL, file.loaded | file.whole))
        self.changes += changes
        self.affected |= union(change.executed_by for change in changes) | file.loaded * reruns_import
        moved = {new[f].line: cases for f, cases in callers.items() if cases and f in new}
        self.files[name] = file.model_copy(update={"functions": moved})
        lines = moved if reruns_import else [new[f].line for f in edited if f in new]
        self.due |= {(name, line): moved[line] for line in lines if line in moved}


def union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)
