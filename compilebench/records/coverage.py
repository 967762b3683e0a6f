"""Which functions each case of a run executed. A function is known by its file and its first line."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer

from compilebench.records.base import Record
from compilebench.records.result import Status

SWITCH = "COMPILEBENCH_COVERAGE"  # the environment variable that has a fork server record
START_UP = 1  # stands for the fork server, whose work every case inherits

# A set of cases, as bits. `START_UP` is the lowest, and `Coverage.cases` names the others.
Cases = Annotated[
    int,
    BeforeValidator(lambda bits: int(bits, 16) if isinstance(bits, str) else bits),
    PlainSerializer(lambda bits: f"{bits:x}"),
]


class Executed(Record):
    """What one worker reports. A file that was read, or loaded as a library, has no lines."""

    before_fork: dict[str, list[int]]
    in_case: dict[str, list[int]]
    whole: list[str]  # the files in which any change matters, such as the model's own


class File(Record):
    version: str = ""  # as `sweep/coverage/sources.py` gives it
    loaded: Cases = 0
    whole: Cases = 0
    functions: dict[int, Cases] = Field(default_factory=dict)

    def restricted(self, cases: int) -> "File":
        functions = {line: kept for line, bits in self.functions.items() if (kept := bits & cases)}
        return File.model_construct(
            version=self.version, loaded=self.loaded & cases, whole=self.whole & cases, functions=functions
        )


class Coverage(Record):
    cases: dict[str, Status | None] = Field(default_factory=dict)  # None if what it executes is not known
    passed_cold: Cases = 0  # those that have passed on an empty cache, which hides nothing
    conditions: dict[str, str] = Field(default_factory=dict)  # digests of what every case depends on
    files: dict[str, File] = Field(default_factory=dict)  # by absolute path, or else by torch/...


def bits(case_ids: Iterable[str]) -> dict[str, int]:
    return {case_id: START_UP << place for place, case_id in enumerate(case_ids, 1)}
