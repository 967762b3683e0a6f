"""Paths as people type them."""

import os
from pathlib import Path


def expanded(path: str | os.PathLike[str]) -> Path:
    """As in a shell, a leading ~ that names nobody's home is an ordinary character."""
    return Path(os.path.expanduser(path))  # noqa: PTH111, since Path's raises for such a name
