"""`--script`: the command that the user gave, and what was found out by running it."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from compilebench.errors import UserError
from compilebench.records.base import Record
from compilebench.records.target import module_file, read_source
from compilebench.system.files import digest

DEFAULT_STEPS, MOST_STEPS = 20, 1000


@dataclass(frozen=True)
class Command:
    """What would follow `python`: a file, or -m and a module, and then the script's own arguments."""

    program: str
    is_module: bool
    arguments: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "Command":
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise UserError(f"--script {text!r} cannot be split into words: {error}.") from None
        is_module = words[:1] == ["-m"]
        program, *arguments = words[is_module:] or [""]
        if not program or program.startswith("-"):
            raise UserError(f"--script takes 'FILE ARGUMENTS' or '-m MODULE ARGUMENTS', not {text!r}.")
        return cls(program, is_module, tuple(arguments))

    def __str__(self) -> str:
        return shlex.join([*["-m"] * self.is_module, self.program, *self.arguments])

    def file(self, directory: str) -> Path | None:
        """None for a module that is not in `directory`, and so must be installed."""
        if not self.is_module:
            return Path(directory, self.program).absolute()
        return module_file(self.program, directory, "__main__.py")

    def verify(self, directory: str) -> str:
        """Check, without running it, that the file is Python. Returns its digest, if it is known."""
        if not (file := self.file(directory)):
            return ""
        if not file.exists() and not file.suffix:
            raise UserError(f"there is no file {file}. --script takes what would follow `python`.")
        return digest(read_source(file)[0])


class ScriptRun(Record):
    mode: Literal["inference", "training"]  # that the script turned out to run in
    steps: int  # that were followed. In inference, calls of the model
    # One a step: the sum of what the script called backward on. The compiled run drew eager's random numbers.
    eager_losses: tuple[float, ...] = ()
    compiled_losses: tuple[float, ...] = ()
    parted_at: int | None = None  # the step, counted from 1, at which compiled training left eager's
    drift_ratio: float | None = None  # its largest distance from eager's, in units of eager's own drift
    outside_share: float | None = None  # of an eager step's time, outside the model's two passes
    failed_callable: int | None = None  # counted from 0, in the order of their first calls
