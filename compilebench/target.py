"""`file.py:name`, the way users point at their own models and backends."""

import hashlib
import importlib.util
import symtable
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compilebench.errors import UserError, unknown


@dataclass(frozen=True)
class Target:
    path: Path
    attribute: str

    @classmethod
    def parse(cls, text: str, directory: str = ".") -> "Target | None":
        """The target that `text` names, or None if it is a name of another kind."""
        if text.endswith(".py"):
            raise UserError(f"{text} names a file but no function in it. Write {text}:FUNCTION.")
        file, _, attribute = text.rpartition(":")
        return (
            cls(Path(directory, Path(file).expanduser()).absolute(), attribute)
            if file.endswith(".py")
            else None
        )

    def __str__(self) -> str:
        return f"{self.path}:{self.attribute}"

    @property
    def module_name(self) -> str:
        return f"compilebench_file_{digest(bytes(self.path))[:8]}"

    def verify(self) -> str:
        """Check, without running the file, that it can define the name. Returns the file's digest."""
        try:
            content = self.path.read_bytes()
        except OSError as error:
            raise UserError(f"cannot read {self.path}: {error.strerror}") from None
        try:
            source = importlib.util.decode_source(content)
            table = symtable.symtable(source, str(self.path), "exec")
        except (SyntaxError, ValueError) as error:
            raise UserError(f"{self.path} is not valid Python: {error}") from None
        defined = [symbol.get_name() for symbol in table.get_symbols() if symbol.is_local()]
        open_ended = any(sign in source for sign in ("import *", "globals()", "__getattr__"))
        if self.attribute not in defined and not open_ended:
            raise UserError(f"{self.path}: {unknown('function', self.attribute, defined)}")
        return digest(content)

    def load(self) -> Any:
        """Import the file, once, with its folder on the path as a script's would be."""
        name = self.module_name
        if name not in sys.modules:
            sys.path.insert(0, str(self.path.parent))
            spec = importlib.util.spec_from_file_location(name, self.path)
            assert spec and spec.loader
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
        return getattr(sys.modules[name], self.attribute)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def absolute(text: str, directory: str) -> str:
    """`text`, typed in `directory`, as it must be written to mean the same from anywhere."""
    return str(Target.parse(text, directory) or text)
