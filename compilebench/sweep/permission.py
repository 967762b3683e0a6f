"""A run folder may come from anywhere, so it alone never chooses what code is run.

Each sweep that the user starts leaves markers in the private cache home, by which it is recognised later.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from compilebench.errors import UserError
from compilebench.records.environment import result_variables
from compilebench.records.options import Options
from compilebench.runs import vetting
from compilebench.runs.folder import Manifest, Part, Run
from compilebench.sweep.cache_home import MARKERS, cache_home
from compilebench.sweep.outside_code import Item, items
from compilebench.system.files import digest
from compilebench.text import indented, one_line


def remember(options: Options, directory: str) -> None:
    """Without a usable cache home nothing is remembered, and the user is asked for --directory."""
    with contextlib.suppress(UserError, OSError):
        (markers := cache_home() / MARKERS).mkdir(exist_ok=True)
        for item in (_place(directory), *items(options, directory), *_variables(result_variables())):
            for content in {"", _content(item)}:
                (markers / _marker(directory, item, content)).touch()


def directories(run: Run, origins: Sequence[Manifest | Part], given: str | None) -> dict[str, str]:
    """For each recorded directory, the one to run in. `given` is --directory, which allows everything.

    Without it, this raises if the run names anything that is not the user's own.
    """
    vetting.require_valid_options(run)
    if given:
        return {origin.directory: given for origin in origins}
    ownership, here = _Ownership(run), result_variables().items()
    chosen, foreign = {}, []
    for origin in origins:
        directory = origin.directory
        code = items(run.manifest.options, directory)
        is_own = ownership.is_own(_place(directory), directory)
        variables = {name: v for name, v in origin.environment.variables.items() if (name, v) not in here}
        foreign += [_place(directory)] if code and not is_own else []
        foreign += [item for item in (*code, *_variables(variables)) if not ownership.is_own(item, directory)]
        usable = is_own and (code or Path(directory).is_dir())
        chosen[directory] = directory if usable else ownership.neutral_directory()
    if foreign:
        raise UserError(
            f"{run.path} names code or settings that are not known to be yours:\n"
            f"{indented(one_line(str(item)) for item in dict.fromkeys(foreign))}\n"
            "If you trust them, pass --directory with the folder in which the run's paths start."
            " Recorded variables are never set."
        )
    return chosen


class _Ownership:
    def __init__(self, run: Run) -> None:
        self._folder = run.path.resolve()
        self._recorded = {run.manifest.directory, *(part.directory for part in run.manifest.parts)}
        self._markers: Path | None = None
        with contextlib.suppress(UserError):
            self._markers = cache_home() / MARKERS

    def is_own(self, item: Item, directory: str) -> bool:
        if not Path(directory).is_absolute() or (item.path and self._is_inside(item.path)):
            return False
        # The text is compared, because a path such as /proc/self/cwd resolves to wherever the user is.
        is_here = directory == str(Path.cwd())
        if item == _place(directory):
            return is_here or self._is_marked([directory], item, "")
        if is_here and item.path and not item.path.is_dir() and _real(item.path).is_relative_to(directory):
            return True
        # A merged run's options hold what each of its parts was started with.
        return self._is_marked(self._recorded, item, "" if is_here else _content(item))

    def neutral_directory(self) -> str:
        """Workers can import from the directory that they run in."""
        return Path.cwd().anchor if self._is_inside(Path.cwd()) else str(Path.cwd())

    def _is_inside(self, path: Path) -> bool:
        """A link that leads out again counts, since the folder that it is in goes on Python's path."""
        return any(_real(part).is_relative_to(self._folder) for part in (path, *path.parents))

    def _is_marked(self, places: Iterable[str], item: Item, content: str) -> bool:
        markers = self._markers
        return bool(markers and any((markers / _marker(place, item, content)).exists() for place in places))


def _place(directory: str) -> Item:
    return Item("directory", directory, Path(directory))


def _variables(variables: dict[str, str]) -> list[Item]:
    return [Item("variable", f"{name}={value}") for name, value in variables.items()]


def _marker(directory: str, item: Item, content: str) -> str:
    return digest(ascii((directory, item.kind, item.text, content)).encode())


def _content(item: Item) -> str:
    with contextlib.suppress(OSError):
        if item.path and item.path.is_file():
            with item.path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def _real(path: Path) -> Path:
    """Path.resolve would raise for a circle of links."""
    return Path(os.path.realpath(path))
