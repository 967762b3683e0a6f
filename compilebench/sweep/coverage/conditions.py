"""What every case depends on, other than the files that it was seen to use. None of it imports torch."""

import os
import platform
import shutil
import sys
from pathlib import Path

from compilebench.records.environment import RESULT_VARIABLES
from compilebench.sweep.interpreter import Interpreter
from compilebench.sweep.kept_cache import revision
from compilebench.sweep.request import Request
from compilebench.system import machine
from compilebench.system.files import digest

VARIABLE_PREFIXES = ("TORCH", "PYTORCH", "TRITON", "AOT_", "INDUCTOR")


def conditions(request: Request, python: Interpreter, torch_files: list[str]) -> dict[str, str]:
    """A digest of each, under a name that can be shown."""
    settings, torch_path = request.options.settings, python.require_torch()
    variables = {
        name: value
        for name, value in os.environ.items()
        if name in RESULT_VARIABLES or name.startswith(VARIABLE_PREFIXES)
        if name != "PYTHONPATH" and not name.endswith("_CACHE_DIR")
    }
    compiler = shutil.which(os.environ.get("CXX", "g++"))
    # A folder that has nothing but torch may come and go, since torch's files are compared one by one.
    places = [
        place for place in map(Path, python.search_path) if place.is_dir() and not _has_only_torch(place)
    ]
    facts = {
        "the machine": (platform.node(), machine.cpu_name(), machine.cores()),
        "Python": (sys.version, sys.prefix),
        "the installed packages": [(str(each), sorted(each.glob("*.dist-info"))) for each in places],
        "the environment variables": sorted(variables.items()),
        "the C++ compiler": compiler and (compiler, Path(compiler).stat().st_mtime_ns),
        "torch's headers or libraries": revision(torch_path),
        "the list of torch's files": torch_files,
        "the catalog": [
            (choice.name, choice.suite and choice.suite.entry(choice.name), choice.skip)
            for choice in request.choices
        ],
        "the options": (settings.accuracy, settings.stock_build, settings.export_profiler_trace),
        "the working directory": request.directory,
        **{
            f"torch/{name}": Path(torch_path, name).read_bytes()
            for name in torch_files
            if not name.endswith(".py")
        },
    }
    return {name: digest(ascii(fact).encode())[:12] for name, fact in facts.items()}


def _has_only_torch(place: Path) -> bool:
    return [each.name for each in place.iterdir() if not each.name.startswith((".", "__"))] == ["torch"]
