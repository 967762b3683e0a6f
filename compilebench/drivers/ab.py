"""One plan under two torches."""

import contextlib
import socket
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from compilebench.drivers.installation import Installation, Sweep
from compilebench.errors import UserError
from compilebench.runs import folder
from compilebench.sweep import turns
from compilebench.sweep.kept_cache import revision


def run_both(
    sides: Mapping[str, Installation],
    words: Sequence[str],
    out: Path,
    is_timed: bool,
    say: Callable[[str], None],
) -> None:
    """Each side gets the run folder of its name in `out`. Verdicts alone need no turns."""

    def start(name: str, *more: str, descriptors: Sequence[int] = ()) -> Sweep:
        running = sides[name].running(
            [*words, *more], out / name, lambda line: say(f"{name}: {line}"), *descriptors
        )
        return stack.enter_context(running)

    with contextlib.ExitStack() as stack:
        if not is_timed:
            for name in sides:
                _finish(name, start(name))
            return
        sweeps: dict[TextIO, tuple[str, Sweep]] = {}
        for name in sides:
            ours, theirs = socket.socketpair()
            with ours, theirs:
                sweep = start(name, "--jobs=1", f"--turns={theirs.fileno()}", descriptors=[theirs.fileno()])
                sweeps[stack.enter_context(ours.makefile("rw"))] = name, sweep
        turns.grant(list(sweeps), uuid.uuid4().hex, lambda channel: _finish(*sweeps[channel]))


def have_same_libraries(*runs: Path) -> bool:
    """Torch's version does not say so, since its libraries may have been built again."""
    environments = (folder.read_manifest(run).environment for run in runs)
    old, new = ((revision(each.torch_path), each.libraries, each.compiler) for each in environments)
    return old == new


def _finish(name: str, sweep: Sweep) -> None:
    if failure := sweep.failure():
        raise UserError(f"the {name} side could not run: {failure}")
