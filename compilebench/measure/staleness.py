"""Keeps a graph that was compiled by other code out of reach, when caches are kept.

Torch keys its graph caches by its own Python modules. It knows nothing of Inductor's templates, nor of a
backend or model file that registers a lowering or patches a pass.
"""

import sys
from pathlib import Path

import torch

from compilebench.measure import internals
from compilebench.measure.check.walk import is_users
from compilebench.target import digest


def tag_graph_caches(backend: object) -> None:
    """Call it once the model and the backend are loaded."""
    package = getattr(backend, "__module__", "").partition(".")[0]
    modules = (
        module
        for name, module in sys.modules.copy().items()
        if name.partition(".")[0] == package != "torch" or is_users(name)
    )
    files = {Path(file) for module in modules if (file := vars(module).get("__file__"))}
    templates = (
        file for file in internals.inductor_folder().rglob("*.*") if file.suffix not in (".py", ".pyc")
    )
    contents = [digest(file.read_bytes()) for file in sorted({*files, *templates}) if file.is_file()]
    name = getattr(backend, "__qualname__", backend if isinstance(backend, str) else type(backend).__name__)
    torch.compiler.config.cache_key_tag += digest(f"{name} {contents}".encode())
