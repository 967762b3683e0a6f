"""What a Python interpreter would import, found without importing torch."""

import json
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

from compilebench.errors import UserError
from compilebench.text import one_line

QUESTION = """
import importlib.util, json, os, sys, sysconfig
spec = importlib.util.find_spec("torch")
torch = spec and spec.origin and os.path.dirname(spec.origin)
print(json.dumps([torch, sys.path, sysconfig.get_config_var("SOABI")]))
"""
TIMEOUT_S = 60


@dataclass(frozen=True)
class Interpreter:
    executable: str
    torch_path: str | None
    search_path: list[str]
    abi: str  # of its extension modules

    @classmethod
    def ask(
        cls, executable: str, directory: str, variables: Mapping[str, str] | None = None
    ) -> "Interpreter":
        try:
            done = subprocess.run(
                [executable, "-P", "-c", QUESTION],
                cwd=directory,
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=TIMEOUT_S,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise UserError(f"cannot run {executable}: {error}") from None
        try:
            return cls(executable, *json.loads(done.stdout.splitlines()[-1]))
        except (ValueError, IndexError, TypeError):
            raise UserError(f"{executable} is not Python 3.11 or newer. {one_line(done.stderr)}") from None

    def require_torch(self) -> str:
        if not self.torch_path:
            raise UserError(f"{self.executable} has no torch. Install torch 2.11 or newer.")
        return self.torch_path
