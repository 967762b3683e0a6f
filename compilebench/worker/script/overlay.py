"""A copy-on-write view of the file system: where each path leads, once a script has written and removed."""

import errno
import os
import shutil
from collections.abc import Iterable
from pathlib import Path


class Overlay:
    """What is written goes below `root`, under its whole path. Each method takes a path that `place` gave."""

    def __init__(self, root: Path, private: Iterable[Path], shared: Iterable[Path] = ()) -> None:
        """Anything in the `private` folders may really be written, and new files in the `shared` ones."""
        self.root = root.resolve()
        self._private, self._shared = (tuple(f"{f.resolve()}/" for f in each) for each in (private, shared))
        self._new: set[Path] = set()  # in the shared folders
        self._removed: set[Path] = set()

    def place(self, path: str) -> Path | None:
        """The path that the script means, without links in its folder. None if it may really be written."""
        folder, name = os.path.split(path if path.startswith("/") else f"{Path.cwd()}/{path}")
        if name in ("", ".", ".."):
            folder, name = f"{folder}/{name}", ""
        whole = Path(os.path.realpath(self._without_root(folder)), name)
        whole = Path(self._without_root(str(whole)))
        is_new = f"{whole}/".startswith(self._shared) and self._is_new(whole)
        return None if is_new or f"{whole}/".startswith(self._private) else whole

    def to_read(self, place: Path) -> Path:
        copy = self.copy_of(place)
        is_own = os.path.lexists(copy) and not (copy.is_dir() and place.is_dir())
        return copy if is_own or self.hides(place) else place

    def to_create(self, place: Path) -> Path:
        """Where something is there already, it is that, so that the call raises as it would have."""
        return found if os.path.lexists(found := self.to_read(place)) else self.to_replace(place)

    def to_replace(self, place: Path) -> Path:
        copy = self.copy_of(place)
        if self.to_read(place).is_dir():
            copy.mkdir(parents=True, exist_ok=True)
        elif self.to_read(place.parent).is_dir():
            copy.parent.mkdir(parents=True, exist_ok=True)
        return copy

    def to_change(self, place: Path) -> Path:
        source, copy = self.to_read(place), self.to_replace(place)
        if source != copy and source.is_file():
            shutil.copy2(source, copy)
        return copy

    def to_move(self, place: Path) -> Path:
        """A whole copy, after which the original is hidden."""
        copy = self.to_change(place)
        for name in self.names(place) if copy.is_dir() else ():
            self.to_move(place / name)
        self._removed.add(place)
        return copy

    def to_unlink(self, place: Path) -> Path:
        """An empty stand-in, after which the original is hidden."""
        if self.to_read(place) == place and (place.is_file() or place.is_symlink()):
            self.to_replace(place.parent)
            self._removed.add(place)
            shutil.rmtree(self.copy_of(place), ignore_errors=True)  # of a link to a folder
            self.copy_of(place).touch()
        elif not self.to_read(place).is_dir():
            self._removed.add(place)
        return self.to_replace(place)

    def to_remove_tree(self, place: Path) -> Path:
        copy = self.to_replace(place)
        if copy.is_dir():
            self._removed.add(place)
        return copy

    def to_remove_folder(self, place: Path) -> Path:
        if self.to_read(place).is_dir() and self.names(place):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), str(place))
        return self.to_remove_tree(place)

    def names(self, place: Path) -> list[str]:
        return [entry.name for entry in self.entries(place)]

    def entries(self, place: Path) -> list[os.DirEntry[str]]:
        with os.scandir(self.to_read(place)) as listed:
            found = {entry.name: entry for entry in listed}
        place = Path(self._without_root(os.path.realpath(self.to_read(place))))
        found = {name: entry for name, entry in found.items() if place / name not in self._removed}
        if self.copy_of(place).is_dir():
            with os.scandir(self.copy_of(place)) as listed:
                found |= {entry.name: entry for entry in listed}
        return list(found.values())

    def copy_of(self, place: Path) -> Path:
        return Path(f"{self.root}{place}")

    def hides(self, place: Path) -> bool:
        return bool(self._removed) and not self._removed.isdisjoint((place, *place.parents))

    def _is_new(self, place: Path) -> bool:
        """A device, or an empty file such as a lock, has nothing to lose."""
        if not os.path.lexists(place) and not self.hides(place):
            self._new.add(place)
        has_content = place.is_dir() or (place.is_file() and not place.is_symlink() and place.stat().st_size)
        return not self.hides(place) and (
            not has_content or not self._new.isdisjoint((place, *place.parents))
        )

    def _without_root(self, path: str) -> str:
        return path[len(str(self.root)) :] or "/" if f"{path}/".startswith(f"{self.root}/") else path
