"""The result of a case. Raw samples are stored, and statistics are derived from them on reading."""

import math
import statistics
from enum import StrEnum
from functools import cached_property
from typing import Literal

from pydantic import AliasChoices, Field

from compilebench.records.base import Record
from compilebench.records.case import Case
from compilebench.records.script import ScriptRun
from compilebench.records.stats import Speedup, estimate_speedup


class Skip(StrEnum):
    """Why a case has the status `skipped`."""

    NOT_FAST = "not in --fast"
    NOT_APPLICABLE = "not applicable"  # to this combination of options
    NOT_AFFECTED = "not affected"  # by what has changed since the run that --since names
    OVER_BUDGET = "over budget"
    UNAVAILABLE = "unavailable"  # on this machine: a library is missing, the model is too big, or it refuses
    UNFINISHED = "not finished"

    def reason(self, why: str) -> str:
        return why if self is Skip.UNAVAILABLE else f"{self}: {why}"


class Status(StrEnum):
    PASS = "pass"
    FAIL_ACCURACY = "fail_accuracy"
    FAIL_TO_RUN = "fail_to_run"
    CRASH = "crash"
    TIMEOUT = "timeout"
    OOM = "OOM"
    MODEL_FAIL_TO_LOAD = "model_fail_to_load"
    EAGER_FAIL_TO_RUN = "eager_fail_to_run"
    NOT_COMPILED = "not_compiled"
    INCONCLUSIVE = "inconclusive"
    FLAKY = "flaky"
    SKIPPED = "skipped"

    @property
    def is_failure(self) -> bool:
        return self not in (Status.PASS, Status.SKIPPED)


class Cost(Record):
    wall_s: float
    cpu_s: float


class CompileTime(Record):
    phases: dict[str, Cost]
    cache: Literal["cold", "keep"] = "cold"
    alone: bool = True

    @property
    def wall_s(self) -> float:
        return sum([cost.wall_s for cost in self.phases.values()])

    @property
    def cpu_s(self) -> float:
        return sum([cost.cpu_s for cost in self.phases.values()])

    @property
    def cpu_s_by_phase(self) -> dict[str, float]:
        return {name: cost.cpu_s for name, cost in self.phases.items()}


class Capture(Record):
    """Dynamo's counts of graphs, graph breaks and recompiles."""

    graphs: int
    calls_captured: int
    break_reasons: dict[str, int]
    fallbacks_to_eager: int
    recompiles: int
    hit_recompile_limit: bool
    autograd_captures: int
    autograd_compiles: int
    cudagraph_skips: int
    unique_breaks: int | None = None  # told apart by their whole messages, as benchmarks/dynamo does
    break_sites: tuple[str, ...] = ()  # each a source line and its reason
    failed_guards: tuple[str, ...] = ()  # that led to recompiles, each after the line that it guards
    eager_frames: tuple[str, ...] = ()  # the functions that Dynamo gave up on

    @property
    def graph_breaks(self) -> int:
        return sum(self.break_reasons.values())


class Timing(Record):
    """Seconds a call. The two lists pair up: samples with one index were taken back to back."""

    eager_s: list[float]
    compiled_s: list[float]

    @cached_property
    def speedup(self) -> Speedup:
        return estimate_speedup(self.eager_s, self.compiled_s)

    @property
    def notes(self) -> list[str]:
        return [
            f"noisy timing: the speedup is uncertain by {self.speedup.uncertainty:.0%}"
        ] * self.speedup.noisy

    def compiled_percentile_s(self, percent: int) -> float:
        shared = math.gcd(percent, 100)  # fewer parts are quicker to compute
        cut, parts = percent // shared, 100 // shared
        return statistics.quantiles(self.compiled_s, n=parts, method="inclusive")[cut - 1]


class PeakMemory(Record):
    eager_bytes: int
    compiled_bytes: int


class Work(Record):
    """Floating-point operations in one step, a multiply-add being two."""

    flops: int
    by_module: dict[str, int]


class Operators(Record):
    """Those that one eager step executes, by names like aten.gelu, each with its dtypes."""

    forward: dict[str, tuple[str, ...]]
    backward: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    views: tuple[str, ...] = ()  # of those, the ones that compute nothing
    elements: int = 0  # that they read and write

    @property
    def names(self) -> set[str]:
        return self.forward.keys() | self.backward.keys()

    @property
    def with_dtypes(self) -> set[str]:
        """Each like aten.gelu:float32."""
        passes = (*self.forward.items(), *self.backward.items())
        return {f"{name}:{dtype}" for name, dtypes in passes for dtype in dtypes}


class Fingerprint(Record):
    """Eager's first output, reduced to a few numbers that change when it does."""

    projections: tuple[float, ...]  # onto fixed random directions
    noise: float  # how far rounding alone may move each of them


class SecondWeights(Record):
    """How a second set of weights is made from the model's own."""

    call: int  # on which it is calibrated, counted from 0
    is_conditioned: bool  # otherwise each parameter is only scaled
    avoids_kinks: bool  # it keeps the inputs of ReLUs away from zero


class Mismatch(Record):
    """The first thing that a compiled model got wrong."""

    role: str
    name: str
    call: int  # counted from 0. The one after the last is the first, repeated
    # What shows it: its type and shape, values that must be equal, their number of bits, or their distance.
    test: Literal["form", "exact", "bits", "rms", "worst"]
    tolerance: float = 0.0  # a distance that the wrong values are beyond, and right ones within
    largest: float = 0.0  # if set, only values smaller than this were measured
    # It showed only on a second set of weights. Format 1 has another name for this.
    reweighted: bool = Field(default=False, validation_alias=AliasChoices("reweighted", "calmed"))
    weights: SecondWeights | None = None  # how that set was made. Format 1 does not say
    edge: str = ""  # the edge case that it showed on
    error_input: int = 0  # which of an operator's inputs that must raise, counted from 1


class Result(Record):
    case: Case
    status: Status
    reason: str = ""
    skip: Skip | None = None
    notes: tuple[str, ...] = ()
    wrong: Mismatch | None = None
    error_ratio: float | None = None
    sensitivity: float | None = None
    reference: str | None = None
    decided_by: str | None = None  # the last stage of evidence that the verdict needed
    calls_checked: int | None = None
    eager_rng: bool = False  # the values were checked on the very random numbers that eager drew
    edge: str = ""  # the edge case on which the compiled model raised
    tf32: tuple[str, ...] = ()  # the operators that used it in the program that was timed, or that failed
    as_written: bool = False  # what was checked is the model's own torch.compile, not the case's backend
    dtype: str | None = None
    batch_size: int | None = None
    params: int | None = None
    tokens: int | None = None  # that one call processes
    work: Work | None = None
    operators: Operators | None = None
    offloaded: float | None = None  # the share of the operators' work that did not run as eager's kernels
    is_operator: bool = False  # the case is samples of one operator
    is_overhead: bool = False  # it times the cost of a call, so it stays out of every mean
    fingerprint: Fingerprint | None = None
    compiled_digest: str | None = None  # of every bit that the checked calls produced
    script: ScriptRun | None = None
    compile_code: str = ""  # the Python that compiles the model as this case did
    capture: Capture | None = None
    code_digest: str | None = None  # of the generated code, which is in a file of its own
    kernels: int | None = None  # that Inductor generated
    compile_time: CompileTime | None = None
    warm_compile_time: CompileTime | None = None
    # CPU seconds by phase, in step with `ab`'s other side.
    repeated_compiles: tuple[dict[str, float], ...] = ()
    top_operators: dict[str, dict[str, float]] | None = None  # for eager and compiled, seconds by name
    timing: Timing | None = None
    memory: PeakMemory | None = None
    batched: bool = False  # its C++ kernels were built together, not by the stock toolchain
    attempts: tuple[Status, ...] = ()
    exit_code: int | None = None  # of a process that died without a result. Negative for a signal
    host: str | None = None
    elapsed_s: float | None = None
    peak_rss_bytes: int | None = None

    @classmethod
    def skipped(cls, case: Case, skip: Skip, why: str) -> "Result":
        return cls(case=case, status=Status.SKIPPED, skip=skip, reason=skip.reason(why))

    @property
    def payback_calls(self) -> int | None:
        """After how many calls the compile's wall time is saved. None unless it is surely faster."""
        if not self.timing or not self.compile_time or self.timing.speedup.low <= 1:
            return None
        return math.ceil(self.compile_time.wall_s / -self.timing.speedup.added_s)

    def __bool__(self) -> bool:
        """True for a pass alone, so that `assert compilebench.check(...)` means what it says."""
        return self.status is Status.PASS

    def __str__(self) -> str:
        return f"{self.status}: {self.reason}" if self.reason else str(self.status)

    def __repr__(self) -> str:
        return f"<{self.case.name} under {self.case.backend}: {self}>"

    def assert_passed(self) -> None:
        __tracebackhide__ = True
        if not self:
            raise AssertionError("\n  ".join([repr(self)[1:-1], *self.notes]))
