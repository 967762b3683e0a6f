"""`file.py:name`, the way users point at their own models and backends."""

import ast
import importlib.machinery
import importlib.util
import symtable
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from compilebench.errors import UserError, unknown
from compilebench.system.files import digest
from compilebench.system.paths import expanded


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
        return cls(Path(directory, expanded(file)).absolute(), attribute) if file.endswith(".py") else None

    def __str__(self) -> str:
        return f"{self.path}:{self.attribute}"

    def verify(self) -> str:
        """Check, without running the file, that it can define the name. Returns the file's digest."""
        content, table = read_source(self.path)
        defined = [symbol.get_name() for symbol in table.get_symbols() if symbol.is_local()]
        open_ended = any(sign in content for sign in (b"import *", b"globals()", b"__getattr__"))
        if self.attribute not in defined and not open_ended:
            raise UserError(f"{self.path}: {unknown('function', self.attribute, defined)}")
        return digest(content)

    def load(self) -> Any:
        return getattr(self.module(), self.attribute)

    def module(self) -> ModuleType:
        """Import the file, once, with its folder on the path as a script's would be.

        It gets the name that Python would give it, by which a spawned process can import it too. If another
        module has that name, it gets one of its own.
        """
        root = self.package_root()
        parts = [*self.path.parent.relative_to(root).parts, self.path.stem]
        for folder in (self.path.parent, root):
            if str(folder) not in sys.path:
                sys.path.insert(0, str(folder))
        top = root / parts[0] if len(parts) > 1 else self.path
        if "." in parts[0] or not _imports(parts[0], top):
            parts[0] = f"compilebench_file_{digest(bytes(top))[:8]}"
            if parts[0] not in sys.modules:
                _import_as(parts[0], top)
        return importlib.import_module(".".join(parts))

    def package_root(self) -> Path:
        """Where its imports start: its own folder or, if some are relative, its package's parent."""
        nodes = ast.walk(ast.parse(self.path.read_bytes()))
        level = max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)
        if not level:
            return self.path.parent
        top = self.path.parents[min(level, len(self.path.parents)) - 1]
        while (top.parent / "__init__.py").exists() and top != top.parent:
            top = top.parent
        is_namespace = not (top / "__init__.py").exists()
        return Path.cwd() if is_namespace and Path.cwd() in top.parents else top.parent  # as under python -m


def read_source(path: Path) -> tuple[bytes, symtable.SymbolTable]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    try:
        return content, symtable.symtable(importlib.util.decode_source(content), str(path), "exec")
    except (SyntaxError, ValueError) as error:
        raise UserError(f"{path} is not valid Python: {error}") from None


def module_file(name: str, directory: str, in_package: str) -> Path | None:
    """The file of a module in `directory`, found without importing it. A package's is `in_package`."""
    module = Path(directory, *name.split("."))
    return next(filter(Path.is_file, (module / in_package, Path(f"{module}.py"))), None)


def _imports(name: str, place: Path) -> bool:
    """Whether importing `name` gives this file or folder."""
    spec = (
        getattr(sys.modules[name], "__spec__", None)
        if name in sys.modules
        else importlib.util.find_spec(name)
    )
    return spec is not None and str(place) in (spec.origin, *(spec.submodule_search_locations or ()))


def _import_as(name: str, place: Path) -> None:
    file = place / "__init__.py" if place.is_dir() else place
    spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(place)]
    spec = (file.exists() and importlib.util.spec_from_file_location(name, file)) or spec
    sys.modules[name] = importlib.util.module_from_spec(spec)
    if file.exists() and spec.loader:
        spec.loader.exec_module(sys.modules[name])


def absolute(text: str, directory: str) -> str:
    """`text`, typed in `directory`, as it must be written to mean the same from anywhere."""
    return str(Target.parse(text, directory) or text)
