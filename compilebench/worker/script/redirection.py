"""Sends Python's file operations through an `Overlay`, for the rest of the process."""

import builtins
import contextlib
import functools
import os
import pkgutil
import re
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from compilebench.worker.internals.dynamo import never_trace
from compilebench.worker.script.overlay import Overlay

Effect = Callable[[Overlay, Path], Path]
Arguments = dict[int | str, Any]  # by position or by keyword

READ, CREATE, REPLACE, CHANGE = Overlay.to_read, Overlay.to_create, Overlay.to_replace, Overlay.to_change
# For each function, the position and the keyword of each path that it takes, and what it does there.
PATHS: tuple[tuple[str, tuple[tuple[int, str, Effect], ...]], ...] = (
    ("os:stat os:lstat os:access os:readlink os:chdir os:statvfs os:listxattr", ((0, "path", READ),)),
    ("os:getxattr", ((0, "path", READ),)),
    ("os:chmod os:chown os:utime os:truncate os:setxattr", ((0, "path", CHANGE),)),
    ("os:mkdir os:mkfifo", ((0, "path", CREATE),)),
    ("os:remove os:unlink", ((0, "path", Overlay.to_unlink),)),
    ("os:rmdir", ((0, "path", Overlay.to_remove_folder),)),
    ("shutil:rmtree", ((0, "path", Overlay.to_remove_tree),)),
    ("os:rename os:replace", ((0, "src", Overlay.to_move), (1, "dst", Overlay.to_move))),
    ("os:link", ((0, "src", CHANGE), (1, "dst", CREATE))),
    ("os:symlink", ((1, "dst", CREATE),)),
    # These open their files in native code.
    ("torch:save torch.jit:save", ((1, "f", REPLACE),)),
    ("torch:load torch.jit:load", ((0, "f", READ),)),
    ("safetensors.torch:save_file", ((1, "filename", REPLACE),)),
    ("safetensors:safe_open", ((0, "filename", READ),)),
    ("sqlite3:connect", ((0, "database", CHANGE),)),
)
NOT_A_PATH = re.compile(r"|:memory:|file:.*")  # the last two are SQLite's
IMPORT_SYSTEMS = ("posix", "_io")  # which would be slowed for nothing


def redirect(overlay: Overlay) -> None:
    """Each function is replaced under every name that a loaded module has for it."""
    redirection, wrappers = _Redirection(overlay), {}
    for names, paths in PATHS:
        for name in names.split():
            with contextlib.suppress(ImportError, AttributeError):  # an optional library, or another system
                function = pkgutil.resolve_name(name)
                wrappers[id(function)] = redirection.wrapped(function, functools.partial(_always, paths))
    for function, paths_of in ((builtins.open, _of_open), (os.open, _of_os_open)):
        wrappers[id(function)] = redirection.wrapped(function, paths_of)
    wrappers[id(os.scandir)] = redirection.listing(os.scandir, _Listing)
    wrappers[id(os.listdir)] = redirection.listing(os.listdir, lambda found: [each.name for each in found])
    for name, module in list(sys.modules.items()):
        space = vars(module) if isinstance(module, ModuleType) and name not in IMPORT_SYSTEMS else {}
        space.update(
            {key: wrappers[id(value)] for key, value in list(space.items()) if id(value) in wrappers}
        )


def _always(paths: Any, _: Arguments) -> Any:
    return paths


def _of_open(arguments: Arguments) -> Any:
    effects = {"x": CREATE, "w": REPLACE, "a": CHANGE, "+": CHANGE}
    mode: Any = arguments.get(1, arguments.get("mode", "r"))
    return [(0, "file", next((effect for sign, effect in effects.items() if sign in mode), READ))]


def _of_os_open(arguments: Arguments) -> Any:
    effects = {os.O_EXCL: CREATE, os.O_TRUNC: REPLACE, os.O_WRONLY | os.O_RDWR | os.O_CREAT: CHANGE}
    flags: Any = arguments.get(1, arguments.get("flags", 0))
    return [(0, "path", next((effect for bits, effect in effects.items() if flags & bits), READ))]


class _Redirection(threading.local):
    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        self._is_busy = False  # the overlay's own calls go to the real files

    def wrapped(self, function: Callable[..., Any], paths_of: Callable[[Arguments], Any]) -> Any:
        @functools.wraps(function)
        def redirected(*args: Any, **kwargs: Any) -> Any:
            if self._is_busy:
                return function(*args, **kwargs)
            arguments: Arguments = dict([*enumerate(args), *kwargs.items()])
            with self._busy():
                for position, keyword, effect in paths_of(arguments):
                    key = position if position < len(args) else keyword
                    folder = kwargs.get(f"{keyword}_dir_fd", kwargs.get("dir_fd"))
                    if place := self._place(arguments.get(key), folder):
                        target = effect(self._overlay, place)
                        if target != place or self._starts_in_overlay(arguments[key], folder):
                            arguments[key] = str(target)
            return function(*(arguments[at] for at in range(len(args))), **{k: arguments[k] for k in kwargs})

        return _Function(redirected)

    def listing(self, function: Callable[..., Any], form: Callable[[list["_Entry"]], Any]) -> Any:
        @functools.wraps(function)
        def listed(path: Any = None) -> Any:
            if not self._is_busy and not isinstance(path, bytes):
                with self._busy():
                    if place := self._place(folder := "." if path is None else path, None):
                        return form([_Entry(each, folder) for each in self._overlay.entries(place)])
            return function(path)

        return _Function(listed)

    def _place(self, path: object, folder: int | None) -> Path | None:
        if not isinstance(path, str | bytes | os.PathLike) or NOT_A_PATH.fullmatch(os.fsdecode(path)):
            return None
        return self._overlay.place(_from_folder(path, folder))

    def _starts_in_overlay(self, path: Any, folder: int | None) -> bool:
        return Path(_from_folder(path, folder)).absolute().is_relative_to(self._overlay.root)

    @contextlib.contextmanager
    def _busy(self) -> Iterator[None]:
        self._is_busy = True
        try:
            yield
        finally:
            self._is_busy = False


def _from_folder(path: Any, folder: int | None) -> str:
    text = os.fsdecode(path)
    return text if folder is None else str(Path(f"/proc/self/fd/{folder}").readlink() / text)


class _Function(staticmethod):  # type: ignore[type-arg]
    """As a built-in function, it does not become a method when a class holds it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        never_trace(function.__code__)

    def __reduce__(self) -> str:
        return str(self.__qualname__)


class _Entry:
    """A folder's entry, under the path by which the script knows it."""

    def __init__(self, entry: os.DirEntry[str], folder: Any) -> None:
        self._entry = entry
        self.name = entry.name
        self.path = os.path.join(folder, entry.name)  # noqa: PTH118, since a Path would drop a leading dot

    def __fspath__(self) -> str:
        return self.path

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)


class _Listing(contextlib.AbstractContextManager["_Listing"], Iterator[_Entry]):
    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
