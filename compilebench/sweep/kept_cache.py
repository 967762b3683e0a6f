"""The folder of `--cache keep`."""

import os
import shutil
from pathlib import Path

from compilebench.environment import Environment
from compilebench.target import digest


def kept_cache(environment: Environment) -> Path:
    """One for each torch installation, emptied when its headers, its libraries or the compiler change.

    Torch keys a kernel by its source and its flags, so it would reuse one that was built from older headers.
    """
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "compilebench"
    installation = home / digest(f"{environment.torch_path} {environment.compiler}".encode())[:12]
    files = (
        Path(folder, name)
        for part in ("include", "lib")
        for folder, _, names in os.walk(Path(environment.torch_path, part), followlinks=True)
        for name in names
    )
    stamps = [(str(file), file.stat().st_mtime_ns) for file in files if file.exists()]
    cache = installation / digest(repr(sorted(stamps)).encode())[:12]
    for outdated in installation.glob("*"):
        if outdated != cache:
            shutil.rmtree(outdated, ignore_errors=True)
    return cache
