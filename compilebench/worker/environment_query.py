"""Answers, before any case runs, the questions that need torch or a suite's library."""

import contextlib
import importlib
import platform
import sys
import time
from importlib import metadata
from pathlib import Path

import torch

from compilebench.errors import UserError, unknown
from compilebench.records import torch_source
from compilebench.records.environment import Environment
from compilebench.records.protocol import Accelerator, EnvironmentQuery, EnvironmentReport
from compilebench.records.suite import Suite
from compilebench.system import machine
from compilebench.text import describe
from compilebench.worker import devices, internals, tf32
from compilebench.worker.compile import backends, compiler_options
from compilebench.worker.compile.toolchain import compiler_version
from compilebench.worker.ddp.group import device_of
from compilebench.worker.perf import allocator

LIBRARIES = ("numpy", "timm", "torchvision", "transformers", "triton")
CONTEXT_BYTES = 2**30  # what a driver and one process take of an idle card
MATRIX_SIDE = 1536


def query_environment(request: EnvironmentQuery) -> EnvironmentReport:
    zoos = {each.name: each.with_zoo(importlib.import_module(each.loader).zoo()) for each in request.zoos}
    suites = tuple(zoos.get(suite.name, suite) for suite in request.suites)
    suite_of = {model: _suite_of(model, suites) for model in request.models}
    known = {name: uses for name in request.backends if (uses := backends.uses_inductor(name)) is not None}
    inductors = frozenset(o for o in request.compiler_options if compiler_options.parse(o)[0] == "inductor")
    found = [devices.resolve(device) for device in request.devices or [None]]
    for device in found:
        devices.resolve(device_of(device, request.ranks - 1))
    environment = _environment(min(found, key="cpu".__eq__))
    return EnvironmentReport(environment, suite_of, known, inductors, _accelerators(found), (*zoos.values(),))


def _accelerators(requested: list[str]) -> tuple[Accelerator, ...]:
    """To measure one takes a context on it, so the first of each name stands for those not asked for."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    # Where tasks are not forked, an accelerator that no case uses is of no concern to the server.
    if not accelerator or (set(requested) == {"cpu"} and not machine.fork_is_safe()):
        return ()
    found: list[Accelerator] = []
    for index in range(torch.accelerator.device_count()):
        device = f"{accelerator.type}:{index}"
        name = devices.accelerator_name(device) or accelerator.type
        twin = next((other for other in found if other.name == name and other.free_bytes), None)
        if device not in requested and accelerator.type not in requested:
            found.append(Accelerator(device, name))
        elif device not in requested and twin and (total := _total_bytes(device)):
            found.append(Accelerator(device, name, max(0, total - CONTEXT_BYTES), twin.float64_flops))
        else:
            found.append(Accelerator(device, name, _free_bytes(device), _float64_flops(device)))
    return tuple(found)


def _total_bytes(device: str) -> int:
    with contextlib.suppress(AttributeError, RuntimeError):
        return int(torch.get_device_module(device).get_device_properties(device).total_memory)
    return 0


def _free_bytes(device: str) -> int:
    with contextlib.suppress(AttributeError, RuntimeError):
        return int(torch.get_device_module(device).mem_get_info(device)[0])
    return _total_bytes(device)


def _float64_flops(device: str) -> float:
    """The best of a few products, of which the first also loads the library."""
    seconds, synchronise = [], devices.synchroniser(device)
    try:
        matrix = torch.ones(MATRIX_SIDE, MATRIX_SIDE, dtype=torch.float64, device=device)
        for _ in range(4):
            began = time.perf_counter()
            matrix @ matrix
            synchronise()
            seconds.append(time.perf_counter() - began)
    except (RuntimeError, TypeError):  # it has no float64
        return 0.0
    return 2 * MATRIX_SIDE**3 / min(seconds)


def _suite_of(model: str, suites: tuple[Suite, ...]) -> str:
    """The first suite whose library knows a name that no catalog lists."""
    known = [name for suite in suites for name in suite.catalog.models]
    unasked = ""
    # A library with a long list of names answers sooner than one that takes any folder or hub id.
    for suite in sorted(suites, key=lambda suite: bool(suite.catalog.default.fast_variant)):
        if model in suite.catalog.models:
            return suite.name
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
        tf32=tf32.operators(device),
        compiler=compiler_version(),
        allocator=allocator.describe(),
        core_operators=internals.core_operators(),
        debugging_backends=backends.debugging(),
        torch_source=torch_source.digests(str(Path(torch.__file__).parent)),
    )
