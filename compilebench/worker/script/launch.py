"""Makes a fresh process safe for a script, and runs the script in it as `python` would."""

import contextlib
import importlib.machinery
import importlib.util
import multiprocessing.spawn
import os
import sys
import tempfile
import types
from pathlib import Path
from typing import Any, NamedTuple

import torch

from compilebench.records import protocol
from compilebench.records.script import Command
from compilebench.worker import devices
from compilebench.worker.script import landlock, redirection, trackers
from compilebench.worker.script.overlay import Overlay
from compilebench.worker.state.walk import is_users

SYSTEM = ("/dev", "/proc", "/sys")
HUB_FOLDERS = ("hub", "datasets", "xet", "modules", "metrics")  # within HF_HOME
CACHE_VARIABLES = ("HF_HUB_CACHE", "HF_DATASETS_CACHE")


def confine(task: protocol.Measure, own_folder: Path) -> None:
    """Whatever the script writes goes into `own_folder`. Call it before any thread is started."""
    private, shared = [Path(os.environ["TMPDIR"]), task.cache], [*map(Path, SYSTEM)]
    shared += [folder for folder in _download_caches() if not Path.cwd().is_relative_to(folder.resolve())]
    for folder in (*private, *shared):
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
    (root := own_folder / "files").mkdir()
    # Programs that the script starts build into these, and every run of the script needs the same.
    os.environ.update(CCACHE_DIR=f"{task.folder}/ccache", TORCH_EXTENSIONS_DIR=f"{task.folder}/extensions")
    tempfile.tempdir = str(own_folder)
    sys.dont_write_bytecode = True
    if landlock.version():
        landlock.allow_writes_only_in([*private, *shared])
    _hold_back(Overlay(root, private, shared))


def _hold_back(overlay: Overlay) -> None:
    """In this process, and in each new interpreter that multiprocessing starts from it."""
    trackers.hold_back(overlay.root.parent)
    redirection.redirect(overlay)
    prepare = multiprocessing.spawn.get_preparation_data
    multiprocessing.spawn.get_preparation_data = lambda name: {**prepare(name), "first": _OnArrival(overlay)}


class _OnArrival(NamedTuple):
    overlay: Overlay

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        return _hold_back, (self.overlay,)


def run(command: Command, seed: int) -> None:
    main = types.ModuleType("__main__")
    if command.is_module:
        sys.path.insert(0, str(Path.cwd()))
        spec = _spec(command.program)
        main = importlib.util.module_from_spec(spec)
        main.__name__, name = "__main__", str(spec.origin)
    else:
        main.__file__ = name = str(Path(command.program).absolute())
        sys.path.insert(0, str(Path(name).resolve().parent))
    code = compile(Path(name).read_bytes(), name, "exec", dont_inherit=True)
    sys.argv = [name if command.is_module else command.program, *command.arguments]
    sys.modules["__main__"] = main
    is_users.cache_clear()
    devices.seed_everything(seed)
    torch.manual_seed(seed)  # for an accelerator that the script has yet to start
    exec(code, vars(main))


def _spec(name: str) -> importlib.machinery.ModuleSpec:
    if not (spec := importlib.util.find_spec(name)):
        raise ModuleNotFoundError(f"No module named {name!r}")
    return spec if spec.submodule_search_locations is None else _spec(f"{name}.__main__")


def _download_caches() -> list[Path]:
    """They stay writable, or each run of a script would download its weights again."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    hub = Path(os.environ.get("HF_HOME") or caches / "huggingface")
    named = [Path(os.environ[name]) for name in CACHE_VARIABLES if os.environ.get(name)]
    folders = (Path(torch.hub.get_dir()), *(hub / name for name in HUB_FOLDERS), *named)
    return [folder.expanduser() for folder in folders]
