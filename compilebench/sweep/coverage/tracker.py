"""A sweep's coverage: what it takes over from an earlier run, and what its own cases add."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from compilebench.errors import UserError
from compilebench.records import torch_source
from compilebench.records.case import Case
from compilebench.records.coverage import START_UP, Coverage, Executed, File, bits
from compilebench.records.result import Result, Status
from compilebench.runs.folder import Run
from compilebench.sweep.coverage.conditions import conditions
from compilebench.sweep.coverage.edit import ChangedCode, Edit, union
from compilebench.sweep.coverage.sources import IN_TORCH, Sources
from compilebench.sweep.interpreter import Interpreter
from compilebench.sweep.request import Request

UNREPEATABLE = (Status.CRASH, Status.TIMEOUT, Status.OOM, Status.FLAKY)


class Recording(NamedTuple):
    """Of one attempt at a case."""

    executed: Executed | None  # None if the process died
    is_cold: bool


class Tracker:
    def __init__(self, request: Request, earlier: Coverage | None) -> None:
        if not hasattr(sys, "monitoring"):
            raise UserError("--coverage and --since need Python 3.12 or newer.")
        python = Interpreter.ask(sys.executable, request.directory)
        self.sources = Sources(python.require_torch())
        self._torch_files = sorted(torch_source.files(self.sources.torch_path))
        # All are recorded, so that an edit to one that no case loads can be named.
        self._torch_modules = {IN_TORCH + name for name in self._torch_files if name.endswith(".py")}
        self._conditions = conditions(request, python, self._torch_files)
        added = sorted(self._torch_modules - earlier.files.keys()) if earlier else []
        earlier = earlier or Coverage(conditions=self._conditions)
        self.edit = Edit.since(earlier, self._conditions, self.sources, added)
        self._bits = bits(earlier.cases)
        known = {case_id: status for case_id, status in earlier.cases.items() if status}
        affected = -1 if self.edit.affected & START_UP else self.edit.affected
        self.unaffected = {case: status for case, status in known.items() if not self._bits[case] & affected}
        self.has_run_cases = False
        self._statuses = dict(self.unaffected)
        self._passed_cold = 0 if self.edit.may_change_builds else earlier.passed_cold & self._set(known)
        self._passed_cold |= earlier.passed_cold & self._set(self.unaffected)
        self._inherits = START_UP | self._set(self.unaffected)  # whose earlier coverage still counts
        self._loaded: defaultdict[str, int] = defaultdict(int)
        self._whole: defaultdict[str, int] = defaultdict(int)
        self._functions: defaultdict[str, defaultdict[int, int]] = defaultdict(lambda: defaultdict(int))

    @property
    def earlier_failures(self) -> dict[str, Status]:
        """Of the cases that are not affected."""
        return {case_id: status for case_id, status in self.unaffected.items() if status.is_failure}

    def may_use_kept_cache(self, case: Case) -> bool:
        """Only if what the cache hides is known, from a pass on an empty one."""
        return bool(self._bits.get(case.id, 0) & self._passed_cold)

    def has_missed_edit(self, case: Case, executed: Executed) -> bool:
        """Whether the case did not execute changed code that it used to, perhaps because of a cache."""
        return any(
            cases & self._bits.get(case.id, 0)
            and line not in executed.in_case.get(self.sources.path(name), ())
            for (name, line), cases in self.edit.due.items()
        )

    def add(self, result: Result, attempts: list[Recording]) -> None:
        """A case that died, or that ran in several processes, stays unknown, and so always runs."""
        case, self.has_run_cases = result.case, True
        reports = [attempt.executed for attempt in attempts if attempt.executed]
        bit = self._bits.setdefault(case.id, START_UP << (len(self._bits) + 1))
        if len(reports) == len(attempts) and result.status not in UNREPEATABLE and not case.ddp:
            self._statuses[case.id] = result.status
        if not result:  # a kept cache might hide whatever it fails on
            self._passed_cold &= ~bit
        if result and attempts[-1].is_cold:
            self._passed_cold |= bit
        else:
            self._inherits |= bit
        for report in reports:
            for cases, files in ((START_UP, report.before_fork), (bit, report.in_case)):
                for path, lines in files.items():
                    self._loaded[name := self.sources.name(path)] |= cases
                    functions = self._functions[name]
                    for line in lines:
                        functions[line] |= cases
            for name in map(self.sources.name, report.whole):
                self._whole[name] |= bit
        for name in self._run_by_compile_workers(case):
            self._whole[name] |= bit

    def executes(self, change: ChangedCode) -> int:
        """The cases that executed it, then or now."""
        now = self._functions.get(change.file, defaultdict()).get(change.line or 0, 0)
        return change.executed_by | (now if change.is_function else self._loaded.get(change.file, 0))

    def save(self, run: Run) -> None:
        names = {*self.edit.files, *self._loaded, *self._whole, *self._torch_modules}
        files = {name: self._file(name) for name in sorted(names)}
        self.sources.keep(files)
        cases = {case_id: self._statuses.get(case_id) for case_id in self._bits}
        run.write_coverage(
            Coverage(cases=cases, passed_cold=self._passed_cold, conditions=self._conditions, files=files)
        )

    def _file(self, name: str) -> File:
        earlier = self.edit.files.get(name, File()).restricted(self._inherits)
        functions = earlier.functions
        for line, cases in self._functions.get(name, defaultdict()).items():
            functions[line] = functions.get(line, 0) | cases
        return File.model_construct(
            version=self.sources.version(name),
            loaded=earlier.loaded | self._loaded.get(name, 0),
            whole=earlier.whole | self._whole.get(name, 0),
            functions=functions,
        )

    def _set(self, case_ids: dict[str, Status]) -> int:
        return union(self._bits[case_id] for case_id in case_ids)

    def _run_by_compile_workers(self, case: Case) -> Iterator[str]:
        """Inductor's own processes are not recorded."""
        parts = torch_source.COMPILE_WORKERS + (torch_source.TRITON_BUILD,) * (case.device != "cpu")
        return (IN_TORCH + name for name in self._torch_files if name.startswith(parts))
