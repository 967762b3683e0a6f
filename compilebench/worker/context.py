"""What a case needs from the process that it runs in."""

import contextlib
import logging
import time
from contextlib import AbstractContextManager

from compilebench.records import protocol
from compilebench.records.generated_code import Graph
from compilebench.records.hooks import Hook
from compilebench.records.result import Result
from compilebench.worker.shared_files import SharedFiles


class WorkerContext:
    """This one is for a plain process, with no supervisor."""

    def __init__(self, broken: frozenset[Hook] = frozenset(), references: SharedFiles | None = None) -> None:
        self.broken = broken
        self.references = references or SharedFiles()
        self.phase = "starting"
        self.float64_flops = 0.0  # a second, on the case's accelerator. 0 if it is not known

    def enter(self, phase: str) -> None:
        self.phase = phase

    def start_compiling(self, so_far: Result) -> None:
        """`so_far` has what is known of the case, in case its process dies from here on."""
        self.enter(protocol.COMPILING.name)

    def alone(self) -> AbstractContextManager[None]:
        """Around whatever needs the machine to itself."""
        return contextlib.nullcontext()

    def clock(self) -> float:
        return time.monotonic()

    def fits(self, weights: int, growth: float) -> bool:
        """True if `weights + growth * activations` bytes fit in the memory limit."""
        return True

    def note_short_of_device_memory(self) -> None:
        """A supervisor then runs the case again alone, if it has shared its accelerator."""

    def note_compiler_cpu(self, seconds: float) -> None:
        """Of all the case's compiles, with whatever builds were used."""

    def note_code(self, graph: Graph) -> None:
        """Of the program that is checked first, and timed."""

    def log(self, error: BaseException) -> None:
        logging.getLogger("compilebench").info("the case raised", exc_info=error)
