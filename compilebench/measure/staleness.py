"""Keeps a graph that was compiled by other code out of reach, when caches are kept.

Torch keys its graph caches by its own Python modules. It knows nothing of Inductor's templates, nor of a
backend or model file that registers a lowering or patches a pass.
"""

import sys
import uuid
from pathlib import Path

import torch

from compilebench.measure import backends
from compilebench.measure.check.walk import is_users
from compilebench.measure.internals import cpp
from compilebench.target import digest


def tag_graph_caches(backend: backends.Backend) -> None:
    """Call it once the model has run eagerly, and so has imported all that it will."""
    # What another backend imports and patches is not known until it has compiled.
    torch.compiler.config.cache_key_tag += _other_code() if backends.is_torchs(backend) else uuid.uuid4().hex


def _other_code() -> str:
    modules = (module for name, module in sys.modules.copy().items() if is_users(name))
    files = {
        Path(file) for module in modules if (file := getattr(module, "__file__", None) or "").endswith(".py")
    }
    files |= {file for file in cpp.inductor_folder().rglob("*.*") if file.suffix not in (".py", ".pyc")}
    return digest(str(sorted(digest(file.read_bytes()) for file in files if file.is_file())).encode())
