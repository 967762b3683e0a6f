"""Tests compilebench's hooks into torch on a tiny function, before any case relies on them."""

import contextlib
import time
import traceback
from collections.abc import Callable

import torch

from compilebench.errors import UserError
from compilebench.hooks import UPDATE, Hook
from compilebench.measure import flops
from compilebench.measure.compiling import Compilation
from compilebench.measure.internals import dynamo, names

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
    try:
        with compilation.begun(), torch.enable_grad():
            with dynamo.noting_backends(backends), torch.compiler.set_stance("force_eager"):
                torch.compile(_with_a_graph_break, backend="aot_eager")(torch.ones(2))
            with compilation.metered(), compilation.forward():
                output = compilation.compile(_with_a_graph_break)(torch.ones(2, requires_grad=True))
            before = compilation.compiles
            with compilation.metered():
                output.grad_fn.apply(torch.ones(2))  # autograd's engine would not survive a fork
    except Exception:
        traceback.print_exc()  # Dynamo itself fails, which is for each case to report
        return broken
    if compilation.graph_runs != 2 or not backends:
        raise UserError(f"{NO_VERDICTS}: it cannot see whether compiled code runs.")
    if not compilation.saw_phases("dynamo", "backend") or compilation.compiles == before:
        broken |= {Hook.PHASES}
    return broken if Hook.COUNTERS in broken or _holds(_counts_graphs) else broken | {Hook.COUNTERS}


def _with_a_graph_break(x: torch.Tensor) -> torch.Tensor:
    y = x.sin()
    print(end="")
    return y.cos()


def _holds(test: Callable[[], bool]) -> bool:
    with contextlib.suppress(AttributeError, TypeError, LookupError):
        return test()
    return False


def _reports_a_phase() -> bool:
    with dynamo.reporting_phases(Compilation("eager", time.monotonic)):
        return True


def _counts_graphs() -> bool:
    capture = dynamo.capture(recompiles=0)
    return bool(
        capture.graphs == 2 and capture.calls_captured and capture.graph_breaks and capture.break_sites
    )


def _counts_flops() -> bool:
    model = torch.nn.Sequential(torch.nn.Linear(1, 1, device="meta"))
    with flops.Count() as count:
        model(torch.empty(1, 1, device="meta"))
    work = count.work()
    return work is not None and work.by_module == {"0": 2}
