"""Keeps the graphs and references that other code made out of reach, when caches are kept.

Torch keys its graph caches by its own Python modules. It knows nothing of Inductor's templates, nor of a
backend or model file that registers a lowering or patches a pass.
"""

import os
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

import torch

from compilebench.measure import backends, internals
from compilebench.measure.check.walk import is_users
from compilebench.measure.internals import cpp
from compilebench.target import digest


def tag_graph_caches(backend: backends.Backend) -> None:
    """Call it once the model has run eagerly, and so has imported all that it will."""
    # What another backend imports and patches is not known until it has compiled.
    torch.compiler.config.cache_key_tag += _other_code() if backends.is_torchs(backend) else uuid.uuid4().hex


def eager_code() -> str:
    """Changes with any Python file that has been imported, other than the compiler's."""
    libraries = [
        file for name, file in _imported() if not is_users(name) and not name.startswith(internals.MACHINERY)
    ]
    stamps = sorted(zip(libraries, map(os.path.getmtime, libraries), strict=True))
    return digest(f"{stamps} {_contents(_users_files())}".encode())[:16]


def _other_code() -> str:
    templates = {file for file in cpp.inductor_folder().rglob("*.*") if file.suffix not in (".py", ".pyc")}
    return _contents(_users_files() | templates)


def _users_files() -> set[Path]:
    return {Path(file) for name, file in _imported() if is_users(name)}


def _imported() -> Iterator[tuple[str, str]]:
    for name, module in sys.modules.copy().items():
        if (file := getattr(module, "__file__", None) or "").endswith(".py") and os.access(file, os.F_OK):
            yield name, file


def _contents(files: set[Path]) -> str:
    return digest(str(sorted(digest(file.read_bytes()) for file in files if file.is_file())).encode())
