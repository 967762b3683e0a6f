"""Lists what a run's options would run or fetch beyond the installed suites, and imports none of it."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from compilebench.catalog.suites import find_suites, installed, is_file, suite_names
from compilebench.errors import UserError
from compilebench.records.options import SOURCE_DIR_NOUN, Options, Selection
from compilebench.records.target import Target, module_file
from compilebench.system.paths import expanded

NUMBER_OR_SWITCH = re.compile(r"[\w.]+=(true|false|none|-?\d[\d.]*(e[+-]?\d+)?)", re.IGNORECASE)
WORD = re.compile(r"[\w.:+-]*")


@dataclass(frozen=True)
class Item:
    kind: str
    text: str
    path: Path | None = None  # of its file or its folder

    def __str__(self) -> str:
        return f"{self.kind} {self.text}"


def items(options: Options, directory: str) -> list[Item]:
    """Relative paths start in `directory`."""
    return list(dict.fromkeys([*_models(options.selection, directory), *_configuration(options, directory)]))


def _models(selection: Selection, directory: str) -> Iterator[Item]:
    listed: set[str] = set()
    if selection.source_dir:
        yield Item(SOURCE_DIR_NOUN, selection.source_dir, Path(directory, selection.source_dir))
    for text in filter(is_file, selection.suites):
        yield (item := Item("suite", text, _path(text, directory)))
        with contextlib.suppress(UserError):  # the sweep says what is wrong with it
            for suite in find_suites([text], directory) if item.path and item.path.is_file() else ():
                listed |= suite.catalog.models.keys()
                builds = (entry.build for entry in suite.catalog.models.values() if entry.build)
                yield from (item for build in builds if (item := _code("model", build, directory)).path)
    for text in selection.scripts:
        # Its arguments may name any other code, so not even a file in the current directory vouches for it.
        yield Item("script", text)
    for name in selection.models:
        if Target.parse(name):
            yield _code("model", name, directory)
        elif name not in listed:
            path = _path(name, directory)
            is_there = os.path.lexists(path)
            if (is_there or "/" in name or ":" in name) and not _is_in_a_catalog(name, selection):
                yield Item("model", name, path if is_there else None)


def _is_in_a_catalog(name: str, selection: Selection) -> bool:
    with contextlib.suppress(UserError):
        texts = [text for text in selection.suites if not is_file(text)]
        suites = find_suites(texts) if selection.suites else map(installed, suite_names())
        return any(name in suite.catalog.models for suite in suites)
    return False


def _configuration(options: Options, directory: str) -> Iterator[Item]:
    for axis, values in options.axes.items():
        for text in map(str, values):
            if axis == "backend" and ":" in text:
                yield _code("backend", text, directory)
            elif axis == "config":
                free = (option for option in shlex.split(text) if not NUMBER_OR_SWITCH.fullmatch(option))
                yield from (Item("compiler option", option) for option in free)
            elif not WORD.fullmatch(text):
                yield Item(axis, text)


def _code(kind: str, text: str, directory: str) -> Item:
    """For `file.py:name`, or for `package.module:name`, whose file is known only if it is in `directory`."""
    if target := Target.parse(text, directory):
        return Item(kind, text, target.path)
    return Item(kind, text, module_file(text.partition(":")[0], directory, "__init__.py"))


def _path(text: str, directory: str) -> Path:
    return Path(directory, expanded(text))
