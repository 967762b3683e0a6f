"""What the supervisor, the fork server and the workers say to each other. None of it needs torch."""

import mmap
import struct
import time
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, Literal

from compilebench.errors import UserError
from compilebench.records.case import Case
from compilebench.records.coverage import Executed
from compilebench.records.environment import Environment
from compilebench.records.hooks import Hook
from compilebench.records.options import Settings
from compilebench.records.result import Result
from compilebench.records.suite import Entry, Suite

# The files that a `Probe` writes for a script.
SCRIPT, TENSORS, MODEL_COPY = "repro.py", "tensors.bin", "model.py"
COMPILER_TRACE = ".compiler.log"  # ends the name of the compiler's trace
COMPILER_CPU = "CPU seconds in the compiler: "  # in a case's log, before the figure. tools/race reads it

# Tasks: each runs in a process of its own, forked from the server.


@dataclass(frozen=True)
class EnvironmentQuery:
    """Find out what only torch and the suites' libraries know. Answered with a report."""

    suites: tuple[Suite, ...] = ()
    models: tuple[str, ...] = ()
    backends: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    compiler_options: tuple[str, ...] = ()
    ranks: int = 1  # each needs an accelerator of its own
    zoos: tuple[Suite, ...] = ()  # whose loaders must list their models


@dataclass(frozen=True)
class Accelerator:
    device: str  # with its index among the visible ones, like cuda:1
    name: str
    free_bytes: int = 0  # 0 if it is not known
    float64_flops: float = 0.0  # a second, in matrix products. 0 if it is not known


@dataclass(frozen=True)
class EnvironmentReport:
    environment: Environment
    suite_of: dict[str, str]
    uses_inductor: dict[str, bool]  # for torch's own backends. Any other must be watched as it compiles
    inductor_options: frozenset[str] = frozenset()  # of the compiler options
    accelerators: tuple[Accelerator, ...] = ()  # all that the fork server can see, used or not
    zoos: tuple[Suite, ...] = ()  # with their models


@dataclass(frozen=True)
class WarmUp:
    """Pay the compiler's one-off costs, and prove that it works. Answered with the hooks that do not."""

    device: str
    toolchain: Path | None  # where Inductor's is prepared, if a backend uses it


@dataclass(frozen=True)
class BuildHeader:
    """Precompile Inductor's C++ header, while the server imports and warms up. Answered with None."""

    toolchain: Path


@dataclass(frozen=True)
class TryUnityBuild:
    """After the CPU's `WarmUp`. Answered with why the stock build must be used, or with an empty string."""

    passed: Path | None  # where it is kept that this torch's build code has passed


@dataclass(frozen=True)
class Probe:
    """For triage: the part of a case's model to run, and what to do with it. The default is to check it."""

    callable: int | None = (
        None  # of a script's, the one to take as the model. Otherwise the script is checked
    )
    module: str = ""  # a submodule, on the inputs that it receives
    graph: int | None = None  # one of the graphs that Dynamo makes of that
    operators: tuple[int, int] = (0, 0)  # the range of them to keep
    uncompiled: str = ""  # a submodule to leave to eager
    subsystem: str = ""  # of torch's compiler bisector, to switch off. `Learned` names its steps
    enabled: tuple[str, ...] = ()  # the steps of it to leave on
    outline: Literal["modules", "graphs"] | None = None  # `Learned` lists these, and nothing is checked
    script: tuple[Path, Result] | None = None  # write a script into this folder, for this failure


@dataclass(frozen=True)
class Measure:
    """Run one case. Answered with the messages below, ending in `Finished`."""

    case: Case
    entry: Entry
    settings: Settings
    folder: Path  # the case's own, for whatever it writes. It is removed when the case ends
    cache: Path
    memory_limit: int
    unity_build: bool = False  # a graph's C++ kernels may be built as one translation unit
    build_pool: Path | None = None  # through which that unit may hold other cases' kernels too
    is_warm_start: bool = False  # an earlier process filled the cache, and only the compile is to be timed
    is_repeat: bool = False  # an earlier process built the kernels, and only the compile is to be done again
    shared: Path | None = None  # for what other cases of the model need too
    traces: Path | None = None  # how the names of its profiles begin, in a folder outside the run's
    broken: frozenset[Hook] = frozenset()
    watch_inductor: bool = False  # send `REACHED_INDUCTOR` if the backend calls it
    probe: Probe | None = None
    accelerator: Accelerator | None = None  # the one that it was given
    workers: int = 1  # that share the machine's cores as it starts, itself included
    device_lock: Path | None = None  # in a timed run, the same for all the cases on one accelerator


Task = EnvironmentQuery | BuildHeader | WarmUp | TryUnityBuild | Measure

# Requests that the server handles itself. It also takes `WarmUp`, for the CPU.


@dataclass(frozen=True)
class Import:
    suites: tuple[Suite, ...]
    loaders: tuple[str, ...] = ()  # of single entries: if one fails, only their cases do


class ImportFailedError(UserError):
    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(problem, fix)  # from which pickle makes it again
        self.fix = fix

    def __str__(self) -> str:
        return "\n".join(self.args)


@dataclass(frozen=True)
class Fork:
    """Followed by the file descriptor on which the task talks. Answered with the process id."""

    task: Task
    log: Path


@dataclass(frozen=True)
class Reap:
    """Answered with the exit code."""

    pid: int


# From a worker.


@dataclass(frozen=True)
class Phase:
    name: str


LOADING_BACKEND, LOADING_MODEL = Phase("loading the backend"), Phase("loading the model")
COMPILING = Phase("compiling or running compiled code")
TIMING, MEASURING_MEMORY = Phase("timing"), Phase("measuring memory")


@dataclass(frozen=True)
class Known:
    """What is known of the case before it is compiled, for its row if the process dies."""

    result: Result


@dataclass(frozen=True)
class Quiet:
    """Asks for the machine, and is answered once every other case is paused; or gives it back."""

    wanted: bool


class Notice(Enum):
    USED_UNITY_BUILD = auto()  # a kernel that the case runs is not from the stock build
    REACHED_INDUCTOR = auto()  # the backend has called it
    SHORT_OF_DEVICE_MEMORY = auto()  # with more of it, the result might have been another


@dataclass(frozen=True)
class Learned:
    """What a `Probe` asked for."""

    facts: Any


@dataclass(frozen=True)
class Finished:
    result: Result
    own_fault: bool = False  # compilebench itself raised
    out_of_disk: bool = False  # an exception said that a disk or a quota is full
    executed: Executed | None = None  # under --coverage


class PausableClock:
    """A clock that stands still while its process is paused, or waits for the device lock.

    The supervisor adds each pause to a shared file before it lets the worker go on. The worker adds its
    waits to the same file, a few milliseconds at a time.
    """

    def __init__(self, folder: Path) -> None:
        with (folder / "paused").open("a+b") as file:
            if not file.tell():  # real bytes, since touching a hole on a full disk is SIGBUS
                file.write(struct.pack("dd", 0, 0))
                file.flush()
            # Unlike `struct.pack_into`, a view does not clear a number before it writes it.
            self._shared = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

    @property
    def paused_s(self) -> float:
        return self._shared[0]

    @property
    def waited_s(self) -> float:
        """For the device lock, apart from the time in which the process was paused."""
        return self._shared[1]

    def add_pause(self, seconds: float) -> None:
        self._shared[0] += seconds

    def add_wait(self, seconds: float) -> None:
        self._shared[1] += seconds

    def __call__(self) -> float:
        while True:
            paused, now = self.paused_s, time.monotonic()
            if paused == self.paused_s:  # else a pause fell between the two readings
                return now - paused - self.waited_s
