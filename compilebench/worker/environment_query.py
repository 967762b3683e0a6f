"""Answers, before any case runs, the questions that need torch or a suite's library."""

import contextlib
import importlib
import platform
import sys
from importlib import metadata
from pathlib import Path

import torch

from compilebench.errors import UserError, unknown
from compilebench.records import torch_source
from compilebench.records.environment import Environment
from compilebench.records.protocol import EnvironmentQuery, EnvironmentReport
from compilebench.records.suite import Suite
from compilebench.system import machine
from compilebench.text import describe
from compilebench.worker import devices
from compilebench.worker.compile import backends, compiler_options
from compilebench.worker.compile.toolchain import compiler_version
from compilebench.worker.ddp.group import device_of
from compilebench.worker.perf import allocator

LIBRARIES = ("numpy", "timm", "torchvision", "transformers", "triton")


def query_environment(request: EnvironmentQuery) -> EnvironmentReport:
    suite_of = {model: _suite_of(model, request.suites) for model in request.models}
    known = {name: uses for name in request.backends if (uses := backends.uses_inductor(name)) is not None}
    inductors = frozenset(o for o in request.compiler_options if compiler_options.parse(o)[0] == "inductor")
    found = [devices.resolve(device) for device in request.devices or [None]]
    for device in found:
        devices.resolve(device_of(device, request.ranks - 1))
    return EnvironmentReport(_environment(min(found, key="cpu".__eq__)), suite_of, known, inductors)


def _suite_of(model: str, suites: tuple[Suite, ...]) -> str:
    """The first suite whose library knows a name that no catalog lists."""
    known = [name for suite in suites for name in suite.catalog.models]
    unasked = ""
    # A library with a long list of names answers sooner than one that takes any folder or hub id.
    for suite in sorted(suites, key=lambda suite: bool(suite.catalog.default.fast_variant)):
        try:
            loader = importlib.import_module(suite.loader) if suite.loader else None
        except ImportError as error:
            unasked += f" The {suite.name} suite could not be asked: {describe(error)}."
            continue
        if loader and hasattr(loader, "knows"):
            if loader.knows(model):
                return suite.name
            known += loader.names()
    raise UserError(f"{unknown('model', model, known)}{unasked}")


def _environment(device: str) -> Environment:
    libraries = {}
    for name in LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            libraries[name] = metadata.version(name)
    return Environment(
        compilebench=metadata.version("compilebench"),
        python=platform.python_version(),
        executable=sys.executable,
        torch_version=str(torch.__version__),
        torch_commit=torch.version.git_version,
        torch_path=str(Path(torch.__file__).parent),
        libraries=libraries,
        system=platform.platform(),
        cpu=f"{machine.cpu_name()} ({torch.backends.cpu.get_cpu_capability()})",
        cores=machine.cores(),
        device=device,
        accelerator=devices.accelerator_name(device),
        driver=devices.driver(device),
        tf32=devices.tf32_operators(device),
        compiler=compiler_version(),
        allocator=allocator.describe(),
        torch_source=torch_source.digests(str(Path(torch.__file__).parent)),
    )
