"""The compiler's one-off costs, paid once a sweep: probes, the precompiled header, patterns and imports."""

import contextlib
import shutil
import subprocess
import sysconfig
import tempfile
import time
import traceback
from pathlib import Path

import torch

from compilebench.errors import UserError
from compilebench.records.generated_code import Graph
from compilebench.records.hooks import Hook
from compilebench.records.protocol import WarmUp
from compilebench.system import machine
from compilebench.text import describe
from compilebench.worker import internals, self_test
from compilebench.worker.compile.compilation import Compilation
from compilebench.worker.internals import dynamo, inductor_use, start_up

INSTALL_COMPILER = "Install one (Debian and Ubuntu: apt install g++), or set CXX to one that works."
INSTALL_HEADERS = "Install Python's headers (Debian and Ubuntu: apt install python3-dev)."


def compiler_version() -> str | None:
    try:
        compiler = internals.cpp_compiler()
    except Exception:  # torch's error for "none found" is private, and a broken one raises others
        return None
    output = subprocess.run([compiler, "--version"], capture_output=True, text=True, check=False).stdout
    return (
        f"{shutil.which(compiler)}: {output.strip().splitlines()[0] if output.strip() else 'unknown version'}"
    )


def warm_up(request: WarmUp) -> frozenset[Hook]:
    """Returns the hooks that do not work with this torch."""
    broken = self_test.lacking_names(with_inductor=request.toolchain is not None)
    with internals.without_compile_pool():
        internals.use_cache(Path(tempfile.mkdtemp()))
        broken = self_test.misbehaving(broken)
    if request.toolchain:
        broken = _compile_a_kernel(request.device, request.toolchain, broken)
    dynamo.reset()
    return broken


def preload(toolchain: Path) -> None:
    """The part of a warm-up that is safe in a fork server which can see an accelerator."""
    start_up.import_inductor()
    with contextlib.suppress(AttributeError, ImportError):
        internals.keep_headers_in(toolchain)
        start_up.share_probes(Path(tempfile.mkdtemp()))


def warm_up_worker(device: str) -> None:
    """Pay for what no fork passes on: patterns traced on the device, Triton's driver and the compile pool.

    A compiler that does not work is for the case itself to report.
    """
    with contextlib.suppress(Exception), internals.distribution_validation_kept(), torch.no_grad():
        start_up.compile_plainly(_one_line)(torch.ones(3, 3, device=device))
        start_up.wait_for_compile_pool()
    dynamo.reset()


def _one_line(x: torch.Tensor) -> torch.Tensor:
    """The transpose has Inductor load the parts of SymPy that simplify strides."""
    return x.atan() * 0.37 + x.T


def _compile_a_kernel(device: str, toolchain: Path, broken: frozenset[Hook]) -> frozenset[Hook]:
    """It is small enough to run on one thread, and unlike any in a model."""
    if device == "cpu" and Hook.TOOLCHAIN not in broken and compiler_version() is None:
        raise UserError(f"Inductor needs a C++ compiler, and found none that runs. {INSTALL_COMPILER}")
    internals.set_compile_threads(machine.cores())
    compilation = Compilation("inductor", time.monotonic, broken=broken)
    graphs: list[Graph] = []
    try:
        with contextlib.ExitStack() as stack:
            try:
                if device == "cpu":  # an accelerator's kernels need neither the probes nor the header
                    internals.prepare_toolchain(toolchain)
            except (AttributeError, ImportError, TypeError):
                broken |= {Hook.TOOLCHAIN}
            # Never from a kept cache, which would hide a compiler that has broken since.
            internals.use_cache(Path(tempfile.mkdtemp()))
            stack.enter_context(internals.without_compile_pool())
            stack.enter_context(compilation.reporting_code(graphs.append))
            with torch.no_grad(), compilation.begun(), compilation.metered(), compilation.forward():
                compilation.compile(_one_line)(torch.ones(3, 3, device=device))
    except Exception as error:
        quoted = complaint(error)
        raise UserError(f"Inductor cannot compile a one-line function: {quoted}\n{_fix(error)}") from None
    if compilation.graph_runs and not any(graph.is_inductors for graph in graphs):
        broken |= {Hook.CODE}
    reports_phases = not compilation.graph_runs or compilation.saw_phases("codegen", "build")
    return broken if reports_phases else broken | {Hook.PHASES}


def complaint(error: Exception) -> str:
    """The C++ compiler's first error, or else the exception."""
    lines = "".join(traceback.format_exception(error)).splitlines()
    return next((line for line in lines if "error:" in line and "Error:" not in line), describe(error))


def _fix(error: Exception) -> str:
    if not inductor_use.is_build_error(error) and compiler_version():
        return "The fault is in this torch, not in any model."
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return f"It needs a working C++ compiler. {INSTALL_COMPILER}" if has_headers else INSTALL_HEADERS
