"""Inductor's one-off costs, paid once a sweep: probes, the precompiled header, patterns and imports."""

import shutil
import subprocess
import tempfile
import traceback
from pathlib import Path

import torch

from compilebench import machine
from compilebench.errors import UserError
from compilebench.measure import internals
from compilebench.measure.internals import dynamo
from compilebench.protocol import WarmUp
from compilebench.text import describe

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


def warm_up(request: WarmUp) -> None:
    """Compile one tiny kernel: small enough to run on one thread, and unlike any in a model."""
    if request.device == "cpu" and compiler_version() is None:
        raise UserError(f"Inductor needs a C++ compiler, and found none that runs. {INSTALL_COMPILER}")
    internals.set_compile_threads(machine.cores())
    try:
        with internals.preparing_toolchain(request.cache), internals.without_compile_pool(), torch.no_grad():
            # Never from a kept cache, which would hide a compiler that has broken since.
            internals.use_cache(Path(tempfile.mkdtemp()))
            # The transpose has Inductor load the parts of SymPy that simplify strides.
            torch.compile(lambda x: x.atan() * 0.37 + x.T)(torch.ones(3, 3, device=request.device))
    except Exception as error:
        details = "".join(traceback.format_exception(error))
        fix = (
            INSTALL_HEADERS
            if "Python.h" in details
            else f"It needs a working C++ compiler. {INSTALL_COMPILER}"
        )
        cause = next((line for line in details.splitlines() if "error:" in line and "Error:" not in line), "")
        fix = fix if "Compile" in details else "The fault is in this torch, not in any model."
        raise UserError(
            f"Inductor cannot compile a one-line function: {cause or describe(error)}\n{fix}"
        ) from None
    dynamo.reset()
