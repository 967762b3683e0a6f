"""Reads and writes a run folder. Every write is atomic, so a killed sweep leaves only whole files."""

import contextlib
import fcntl
import functools
import gzip
import hashlib
import os
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from compilebench.errors import UserError, unknown
from compilebench.records.base import Record
from compilebench.records.case import Case
from compilebench.records.coverage import Coverage
from compilebench.records.environment import Environment
from compilebench.records.options import Options
from compilebench.records.result import Cost, Result, Skip
from compilebench.runs.migration import migrated_result
from compilebench.system.files import PARTIAL, write_atomically, write_each_atomically

R = TypeVar("R", bound=Record)

FORMAT = 4
MANIFEST = "run.json"
CASES, LOGS, TRACES, CODE = "cases", "logs", "traces", "code"
BUG_REPORT = "issue.md"  # in the folder that triage writes for a case
COVERAGE = "coverage.json.gz"
UNREADABLE = (OSError, EOFError, ValueError, zlib.error)
UNSAFE_IN_NAME = re.compile(r"[^A-Za-z0-9_.]+")
STOPPED = "the sweep was stopped, or is still running. --resume completes it"
# Pydantic's names for an unknown field, and for an unknown value of a status or another enumeration.
UNKNOWN_FIELD, UNKNOWN_VALUES = "extra_forbidden", ("enum", "literal_error")


class DamagedError(UserError):
    """No release could have written this file."""


class Part(Record):
    """One of the runs in a merged one."""

    environment: Environment  # without torch's source, which is the whole run's
    directory: str
    cases: tuple[str, ...]

    def with_source(self, source: dict[str, str]) -> "Part":
        environment = self.environment.model_copy(update={"torch_source": source})
        return self.model_copy(update={"environment": environment})


class Manifest(Record):
    format: int = FORMAT
    started: datetime
    directory: str  # where workers ran: relative paths in cases start here
    options: Options
    sources: dict[str, str]  # the SHA-256 of each model and backend file
    unlisted: tuple[str, ...] = ()  # the names of suites' models that no catalog lists
    environment: Environment
    imports_s: float
    toolchain: Cost | None
    cases: tuple[Case, ...]
    elsewhere: tuple[Case, ...] = ()  # the other shards' cases
    parts: tuple[Part, ...] = ()
    pairing: str | None = None  # the same in the two runs of one `ab`

    def origin(self, case: Case) -> "Part | Manifest":
        """Whichever has the environment and the directory that the case ran in."""
        return self.part_of.get(case.id, self) if self.parts else self

    @functools.cached_property
    def part_of(self) -> dict[str, Part]:
        """By case id."""
        parts = (part.with_source(self.environment.torch_source) for part in self.parts)
        return {case: part for part in parts for case in part.cases}


@dataclass(frozen=True)
class Run:
    path: Path
    manifest: Manifest
    finished: dict[str, Result]  # by case id

    @property
    def results(self) -> list[Result]:
        """One for every planned case, in the order of the plan."""
        return [
            self.finished[key]
            if (key := case.id) in self.finished
            else Result.skipped(case, Skip.UNFINISHED, STOPPED)
            for case in self.manifest.cases
        ]

    def matching(self, text: str) -> list[Result]:
        """The cases with this id or model name, or else with this in their id."""
        results = self.results
        matches = [result for result in results if text in (result.case.id, result.case.name)]
        matches = matches or [result for result in results if text.lower() in result.case.id.lower()]
        if not matches:
            raise unknown("case", text, (result.case.name for result in results))
        return matches

    def log(self, case: Case) -> Path:
        return self.path / LOGS / f"{_file_stem(case)}.log"

    def traces(self, case: Case) -> Path:
        """How the names of the case's traces begin."""
        return self.path / TRACES / _file_stem(case)

    def triage(self, case: Case) -> Path:
        return self.path / "triage" / _file_stem(case)

    def code(self, case: Case) -> Path:
        return code_file(self.path, case)

    def write_code(self, case: Case, code: str) -> None:
        if code:
            write_atomically(self.code(case), _compressed(code))

    def write_coverage(self, coverage: Coverage) -> None:
        write_atomically(self.path / COVERAGE, _compressed(coverage.model_dump_json()))

    def read_coverage(self) -> Coverage | None:
        file = self.path / COVERAGE
        try:
            return Coverage.model_validate_json(gzip.decompress(file.read_bytes())) if file.exists() else None
        except UNREADABLE:
            raise DamagedError(f"{file} is damaged. Make a new run with --coverage.") from None

    def add(self, result: Result) -> None:
        self.add_all([result])

    def add_all(self, results: Sequence[Result]) -> None:
        texts = {_result_name(each.case): each.model_dump_json(exclude_defaults=True) for each in results}
        write_each_atomically(self.path / CASES, texts)
        self.finished.update((result.case.id, result) for result in results)


def code_file(run: Path, case: Case) -> Path:
    return run / CODE / f"{_file_stem(case)}.py.gz"


def read_code(run: Path, case: Case) -> str | None:
    """None if the file is missing or damaged."""
    with contextlib.suppress(*UNREADABLE):
        return gzip.decompress(code_file(run, case).read_bytes()).decode()
    return None


def _compressed(text: str) -> bytes:
    return gzip.compress(text.encode(), compresslevel=3, mtime=0)


def create(path: Path, manifest: Manifest) -> Run:
    write_atomically(path / MANIFEST, manifest.model_dump_json(indent=1))
    return Run(path, manifest, {})


def has_run(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def read(path: Path) -> Run:
    run = Run(path, read_manifest(path), {})
    cases = str(path / CASES)  # a Path for each file would take as long as reading it
    for case in run.manifest.cases:
        try:
            run.finished[case.id] = migrated_result(_parse(Result, f"{cases}/{_result_name(case)}"))
        except FileNotFoundError:
            pass
        except DamagedError as error:  # one bad file must not cost the other cases
            print(f"Warning: {error} Its case counts as not finished.", file=sys.stderr)
    return run


def read_manifest(path: Path) -> Manifest:
    if not has_run(path):
        raise UserError(f"{path} is not a run folder: it has no {MANIFEST}.")
    with contextlib.suppress(ValueError, KeyError, TypeError):  # `_parse` then says what is wrong
        fields = from_json((path / MANIFEST).read_bytes())
        if (found := fields["format"]) > FORMAT:
            raise UserError(
                f"{path} has format {found}, and this compilebench reads up to {FORMAT}. Upgrade it."
            )
        return Manifest.model_validate(fields | {"cases": [_case(to_json(case)) for case in fields["cases"]]})
    return _parse(Manifest, str(path / MANIFEST))


@contextlib.contextmanager
def claimed(path: Path, resume: bool) -> Iterator[None]:
    """Hold a run folder for one sweep. If the sweep never starts, a folder made here is removed."""
    if resume and not path.is_dir():
        raise UserError(f"cannot resume {path}: there is no such folder.")
    made = [folder for folder in (path, *path.parents) if not folder.exists()]
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = os.open(path, os.O_RDONLY)
    except OSError as error:
        raise UserError(f"cannot use {path} as a run folder: {error.strerror}.") from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            made = []
            raise UserError(f"{path} is in use by another sweep.") from None
        if has_run(path) and not resume:
            raise UserError(f"{path} already holds a run. Choose another --out, or finish it with --resume.")
        if not has_run(path) and any(file.suffix != PARTIAL for file in path.iterdir()):
            raise UserError(f"{path} is not empty. Choose another --out.")
        yield
    finally:
        with contextlib.suppress(OSError):  # raised as soon as one is not empty
            for folder in made:
                folder.rmdir()
        os.close(lock)


@functools.lru_cache(maxsize=2**13)
def _case(text: bytes) -> Case:
    """Cached, so that a year of manifests share one copy of each case."""
    return Case.model_validate_json(text)


def _parse(kind: type[R], file: str) -> R:
    try:
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123
            return kind.model_validate_json(stream.read())
    except ValidationError as error:
        problems = error.errors()
    damage = [
        problem
        for problem in problems
        if problem["type"] != UNKNOWN_FIELD
        and not (problem["type"] in UNKNOWN_VALUES and isinstance(problem["input"], str))
    ]
    first = (damage or problems)[0]
    where = ".".join(map(str, first["loc"]))
    if damage:
        raise DamagedError(f"{file} is damaged: {where and where + ': '}{first['msg']}.")
    what = f"field {where}" if first["type"] == UNKNOWN_FIELD else f"{where} {first['input']!r}"
    raise UserError(f"{file} is from a newer compilebench: this one does not know its {what}. Upgrade it.")


def _result_name(case: Case) -> str:
    return f"{_file_stem(case)}.json"


def _file_stem(case: Case) -> str:
    readable = UNSAFE_IN_NAME.sub("-", case.name.rpartition("/")[2])[:60].strip(".-")
    return f"{readable}-{hashlib.sha256(case.id.encode()).hexdigest()[:10]}"
