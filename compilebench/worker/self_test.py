"""Tests compilebench's hooks into torch on a tiny function, before any case relies on them."""

import contextlib
import time
from collections.abc import Callable

import torch

from compilebench.errors import UserError
from compilebench.records.hooks import UPDATE, Hook
from compilebench.text import describe
from compilebench.worker import internals
from compilebench.worker.compile.compilation import Compilation
from compilebench.worker.internals import dynamo, names
from compilebench.worker.perf import flops

NO_VERDICTS = f"{UPDATE} ({torch.__version__}), and can give no verdict"


def lacking_names(with_inductor: bool) -> frozenset[Hook]:
    """Raises `UserError` if a verdict needs one of them."""
    moved = dict(names.moved(with_inductor))
    if None in moved:
        raise UserError(f"{NO_VERDICTS}: it uses {moved[None]}, which has moved.")
    return frozenset(hook for hook in moved if hook)


def misbehaving(broken: frozenset[Hook]) -> frozenset[Hook]:
    """`broken`, with the hooks that are still there but no longer report what happens."""
    tests: dict[Hook, Callable[[], bool]] = {Hook.PHASES: _reports_a_phase, Hook.FLOPS: _counts_flops}
    broken |= {hook for hook, test in tests.items() if hook not in broken and not _holds(test)}
    compilation = Compilation("aot_eager", time.monotonic, broken=broken)
    backends: set[str] = set()
    # Without gradients, since autograd's engine would not survive the fork.
    with internals.distribution_validation_kept(), torch.no_grad():
        try:
            with compilation.begun():
                function = compilation.compile(_with_a_graph_break)
                with dynamo.own_compiles_off(backends):
                    function(torch.ones(2))
                with compilation.metered(), compilation.forward():
                    function(torch.ones(2))
            if compilation.graph_runs != 2 or not backends:
                raise UserError("it cannot see whether compiled code runs")
        except Exception as error:
            if _compiles_without_hooks():
                raise UserError(f"{NO_VERDICTS}: {describe(error).removeprefix('UserError: ')}.") from None
            return broken  # Dynamo is broken or switched off, which is for each case to report
    if not compilation.saw_phases("dynamo", "backend"):
        broken |= {Hook.PHASES}
    return broken if Hook.COUNTERS in broken or _holds(_counts_graphs) else broken | {Hook.COUNTERS}


def tiny_model() -> tuple[torch.nn.Module, tuple[torch.Tensor]]:
    """What a user's backend is given to compile, to see whether it calls Inductor."""
    layers = torch.nn.Conv2d(3, 4, 3), torch.nn.GELU(), torch.nn.Flatten(), torch.nn.Linear(16, 4)
    return torch.nn.Sequential(*layers), (torch.randn(2, 3, 4, 4),)


def _compiles_without_hooks() -> bool:
    dynamo.reset()
    with contextlib.suppress(Exception):
        function = torch.compile(lambda x: x + torch.compiler.is_dynamo_compiling(), backend="aot_eager")
        return bool(function(torch.zeros(2)).all())
    return False


def _with_a_graph_break(x: torch.Tensor) -> torch.Tensor:
    y = x.sin()
    print(end="")
    return y.cos()


def _holds(test: Callable[[], bool]) -> bool:
    with contextlib.suppress(AttributeError, ImportError, TypeError, LookupError):
        return test()
    return False


def _reports_a_phase() -> bool:
    with dynamo.reporting_phases(Compilation("eager", time.monotonic)):
        return dynamo.has_backward_event()


def _counts_graphs() -> bool:
    capture = dynamo.capture(recompiles=0)
    return bool(
        capture.graphs == 2 and capture.calls_captured and capture.graph_breaks and capture.break_sites
    )


def _counts_flops() -> bool:
    model = torch.nn.Sequential(torch.nn.Linear(1, 1, device="meta"))
    with torch.no_grad(), flops.Count() as count:
        model(torch.empty(1, 1, device="meta"))
    work = count.work()
    return work is not None and work.by_module == {"0": 2}
