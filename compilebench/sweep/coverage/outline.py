"""A Python file as its functions and the rest, in a form that comments and layout do not change."""

import ast
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

Definition = ast.FunctionDef | ast.AsyncFunctionDef


class Function(NamedTuple):
    line: int  # the first, with its decorators, as its code object has it
    code: str  # without the bodies of the functions that it defines


@dataclass(frozen=True)
class Outline:
    functions: dict[str, Function]  # by qualified name. The second of one name ends in #2
    on_import: str  # all that runs on import: statements, class bodies, decorators and defaults
    statements: str  # the same, without anything of a function's

    @classmethod
    def of(cls, source: bytes) -> "Outline | None":
        """None if Python would not import it."""
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source)
                compile(tree, "", "exec", dont_inherit=True)  # which finds what parsing does not
        except (SyntaxError, ValueError):
            return None
        functions: dict[str, Function] = {}
        _take_bodies(tree, "", functions, Counter())
        on_import = ast.dump(tree)
        _WithoutFunctions().visit(tree)
        return cls(functions, on_import, ast.dump(tree))


def _take_bodies(node: ast.AST, prefix: str, functions: dict[str, Function], seen: Counter[str]) -> None:
    """Moves the body of each function under `node` into `functions`."""
    for child in _statements(node):
        if isinstance(child, Definition):
            seen[name := prefix + child.name] += 1
            name += f"#{seen[name]}" * (seen[name] > 1)
            _take_bodies(child, f"{name}.", functions, seen)
            functions[name] = Function([*child.decorator_list, child][0].lineno, ast.dump(child))
            child.body = []
        else:
            inner = f"{prefix}{child.name}." if isinstance(child, ast.ClassDef) else prefix
            _take_bodies(child, inner, functions, seen)


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    return (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr))


class _WithoutFunctions(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST | None:
        if isinstance(node, Definition):
            return None
        return node if isinstance(node, ast.expr) else self.generic_visit(node)
