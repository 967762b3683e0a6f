"""What a rank other than 0 does: whatever rank 0 says, on its own data."""

import contextlib
import time
from typing import NoReturn

from compilebench.records.case import Case
from compilebench.records.hooks import Hook
from compilebench.worker.check.runner import CallError
from compilebench.worker.compile.backends import Backend
from compilebench.worker.compile.compilation import Compilation
from compilebench.worker.ddp import group
from compilebench.worker.ddp.bench import RankBench
from compilebench.worker.ddp.runner import RankRunner
from compilebench.worker.perf.bench import UntimeableError
from compilebench.worker.state.tensors import Copier
from compilebench.worker.state.workload import Workload


def follow(case: Case, workload: Workload, backend: Backend, broken: frozenset[Hook]) -> NoReturn:
    """Raises `CallError` if the compiled model does, since the other ranks are then left waiting."""
    compiling, timing = contextlib.ExitStack(), contextlib.ExitStack()
    compilation, bench = None, None
    while True:
        message = group.follow()
        if message[0] != "step":
            timing.close()
            bench = None
        match message:
            case "record eager", refused, tf32:
                runner = RankRunner(case, workload, refused=refused, tf32=tf32)
                with contextlib.suppress(CallError):  # every rank has raised it
                    eager = runner.record_eager()
            case "record", options, False:
                with contextlib.suppress(CallError):
                    runner.record(eager, options)
            case "record", options, True:
                if not compilation:
                    compilation = Compilation.of(
                        case, backend, time.monotonic, broken, bool(eager.own_backends)
                    )
                    compiling.enter_context(compilation.begun(eager.drew_random_numbers))
                runner.record(eager, options, compilation)
            case "step", is_compiled if compilation:
                if not bench:
                    opened = timing.enter_context(runner.open(Copier(), compiled=True))
                    bench = RankBench(runner, eager, opened, compilation)
                with contextlib.suppress(UntimeableError), bench.ready(is_compiled) as step:
                    step()
