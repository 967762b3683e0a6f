"""Temporary edits to a private copy of torch, for tools/race and tools/seeded-edits."""

import ast
import contextlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from compilebench.sweep.coverage.outline import Definition, Outline


def function_lines(file: Path) -> dict[str, int]:
    outline = Outline.of(file.read_bytes())
    return {name: function.line for name, function in outline.functions.items()} if outline else {}


def with_statement(file: Path, lines: Collection[int], statement: str) -> str:
    """The file's text, with `statement` first in each function that begins on one of `lines`."""
    text = file.read_bytes().splitlines(keepends=True)
    bodies = [
        node.body
        for node in ast.walk(ast.parse(b"".join(text)))
        if isinstance(node, Definition) and [*node.decorator_list, node][0].lineno in lines
    ]
    # After any docstring, which other code may read.
    starts = [body[isinstance(body[0], ast.Expr) and len(body) > 1 and _is_text(body[0])] for body in bodies]
    for start in sorted(starts, key=lambda node: -node.lineno):
        number = [*getattr(start, "decorator_list", ()), start][0].lineno - 1
        head, tail = text[number][: start.col_offset], text[number][start.col_offset :]
        text[number] = head + statement.encode() + (b"; " if head.strip() else b"\n" + head) + tail
    return b"".join(text).decode()


def _is_text(statement: ast.Expr) -> bool:
    return isinstance(statement.value, ast.Constant)


@contextlib.contextmanager
def edited(texts: Mapping[Path, str]) -> Iterator[None]:
    before = {file: file.read_bytes() for file in texts}
    try:
        for file, text in texts.items():
            file.write_text(text)
        yield
    finally:
        for file, content in before.items():
            file.write_bytes(content)
