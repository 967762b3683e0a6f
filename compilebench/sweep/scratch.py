"""The folders that cases need while the sweep runs, each removed as soon as none does."""

import shutil
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from compilebench.records.case import Case
from compilebench.system.files import digest


class Scratch:
    def __init__(self, root: Path, cases: Iterable[Case]) -> None:
        self._root = root
        self._sharers = Counter(case.eager_side for case in cases)

    def private(self, case: Case, emptied: bool) -> Path:
        folder = self._folder(case.id)
        if emptied:
            shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)
        return folder

    def shared(self, case: Case) -> Path | None:
        """For the cases that have the same model and references, if there are several."""
        folder = self._folder(case.eager_side)
        if self._sharers[case.eager_side] > 1:
            folder.mkdir(exist_ok=True)
        return folder if folder.exists() else None

    def release(self, case: Case) -> None:
        shutil.rmtree(self._folder(case.id), ignore_errors=True)
        self._sharers[case.eager_side] -= 1
        if not self._sharers[case.eager_side]:
            shutil.rmtree(self._folder(case.eager_side), ignore_errors=True)

    def _folder(self, key: str) -> Path:
        return self._root / digest(key.encode())[:16]
