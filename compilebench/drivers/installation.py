"""A torch that the user names by its interpreter or its folder, and `compilebench run` under it."""

import contextlib
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from compilebench.drivers import lending
from compilebench.errors import UserError
from compilebench.runs import folder
from compilebench.sweep.interpreter import Interpreter
from compilebench.system.paths import expanded

EITHER = "a Python interpreter, or a folder that holds torch/"
ERROR = "Error: "  # as `cli/main.py` prints it
COMPLETED = (0, 1)  # the exit codes of a run that has a result for each case


def located(text: str) -> Path:
    """Links are not followed, since a virtual environment's interpreter is one."""
    path = expanded(text)
    if not (found := path if text and path.exists() else shutil.which(text)):
        raise UserError(f"{text} does not exist. Name {EITHER}.")
    return Path(found).absolute()


class Sweep:
    """A running `compilebench run`, each line of whose output goes to `say`."""

    def __init__(self, process: subprocess.Popen[str], out: Path, say: Callable[[str], None]) -> None:
        self._process = process
        self._out = out
        self._complaint = "it printed nothing"
        self._reader = threading.Thread(target=self._read, args=(say,), daemon=True)
        self._reader.start()

    def failure(self) -> str:
        """Waits for it, and returns why it could not run its cases, or nothing if it could."""
        self._reader.join()
        return "" if self._process.wait() in COMPLETED and folder.has_run(self._out) else self._complaint

    def _read(self, say: Callable[[str], None]) -> None:
        is_named = False
        for line in map(str.rstrip, self._process.stdout or ()):
            say(line)
            if line and not is_named:
                self._complaint, is_named = line.removeprefix(ERROR), line.startswith(ERROR)


@dataclass(frozen=True)
class Installation:
    executable: str
    variables: dict[str, str]

    @classmethod
    def at(cls, path: Path) -> "Installation":
        if _holds_torch(path):
            return cls(sys.executable, _searching_first(path))
        if path.is_dir() and not (path := path / "bin" / "python").exists():
            raise UserError(f"{path.parents[1]} is not {EITHER}.")
        python = Interpreter.ask(str(path), os.curdir, _searching_first())
        python.require_torch()
        is_ours = str(path) == sys.executable
        return cls(str(path), _searching_first() if is_ours else _searching_first(lending.folder_for(python)))

    @contextlib.contextmanager
    def running(
        self, words: Sequence[str], out: Path, say: Callable[[str], None], *descriptors: int
    ) -> Iterator[Sweep]:
        with subprocess.Popen(
            [
                self.executable,
                "-P",
                "-u",
                "-m",
                "compilebench",
                "run",
                *words,
                f"--out={out}",
                "--no-summary",
            ],
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            pass_fds=descriptors,
            start_new_session=True,  # so that it is interrupted once, from here
        ) as process:
            sweep = Sweep(process, out, say)
            try:
                yield sweep
            finally:
                process.terminate()
                sweep.failure()


def _searching_first(*first: Path) -> dict[str, str]:
    """The user's own path loses any torch, which would hide the one that they have named."""
    own = (
        each
        for each in os.environ.get("PYTHONPATH", "").split(os.pathsep)
        if each and not _holds_torch(Path(each))
    )
    others = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return (
        others | {"PYTHONPATH": places} if (places := os.pathsep.join([*map(str, first), *own])) else others
    )


def _holds_torch(place: Path) -> bool:
    return (place / "torch" / "__init__.py").is_file()
