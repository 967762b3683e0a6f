"""Records what a process executes, from before it imports torch. Each function is reported only once."""

import dis
import inspect
import json
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from types import CodeType
from typing import Any

import psutil

from compilebench.records.coverage import Executed
from compilebench.system.files import write_atomically

TOOL = 4  # one that Python reserves for no kind of tool, so that a user's debugger or profiler still works
# Dynamo and Triton never call the functions that they compile. They read them, with one of these.
READERS = dis.get_instructions.__code__, inspect.getsourcelines.__code__
NOT_INPUTS = ("/proc/", "/sys/", "/dev/")

Place = tuple[str, int]  # a function's file and first line


class Recorder:
    def __init__(self, scratch: Path) -> None:
        """`scratch` is the same for all the processes of a sweep."""
        self._shared = scratch / "start-up"
        self._monitoring = vars(sys)["monitoring"]  # which Python 3.11 lacks
        self._started: set[Place] = set()
        self._opened: set[str] = set()
        self._before_fork: set[Place] = set()
        self._before_model: set[Place] = set()
        self._of_model: set[Place] = set()
        self._monitoring.use_tool_id(TOOL, "compilebench")
        self._monitoring.register_callback(TOOL, self._monitoring.events.PY_START, self._on_start)
        self._monitoring.set_events(TOOL, self._monitoring.events.PY_START)
        self._commands: list[list[str]] = []
        self._on_audit = _audit_hook(self._opened, self._commands)
        sys.addaudithook(self._on_audit)

    @property
    def hooks(self) -> tuple[CodeType, ...]:
        """They are called in the midst of a model's code, and are no part of it."""
        return self._on_start.__code__, self._on_audit.__code__

    def add_to_start_up(self) -> None:
        """For a process that prepares the sweep. No case inherits its memory, but all depend on its work."""
        write_atomically(self._shared / f"{os.getpid()}.json", json.dumps(list(self._started)))

    def begin_case(self) -> None:
        prepared = (json.loads(file.read_bytes()) for file in self._shared.glob("*.json"))
        self._before_fork = {(file, line) for places in prepared for file, line in places} | self._restart()
        self._commands.clear()

    def begin_model(self) -> None:
        """Until `end_model`, whatever runs outside torch is the model's own code."""
        self._before_model = self._restart()

    def end_model(self) -> None:
        self._of_model = set(self._started)

    def executed(self, torch_path: str, generated: Iterable[str]) -> Executed:
        """`generated` are the folders that hold what the case itself has made."""
        ignored = (*NOT_INPUTS, *(f"{folder}/" for folder in generated))
        before_fork = _by_file(self._before_fork, ignored)
        in_case = _by_file(self._before_model | self._started, ignored)
        libraries = (each.path for each in psutil.Process().memory_maps() if ".so" in each.path)
        programs = [shutil.which(command[0]) or "" for command in self._commands]
        words = (word for command in self._commands for word in command)
        arguments = (str(Path(word).absolute()) for word in filter(os.path.isfile, words))
        # Torch reads all of its own source for the key of its caches.
        read = {
            file
            for file in (*self._opened.copy(), *libraries, *filter(None, programs), *arguments)
            if not (file.startswith(ignored) or "__pycache__" in file)
            if not (file.startswith(f"{torch_path}/") and file.endswith(".py"))
        }
        # Another Python process may execute any function, as Inductor's do of Triton's.
        has_children = any(Path(program).name.startswith("python") for program in programs)
        has_children |= any("/multiprocessing/popen_" in file for file in in_case)
        unseen = before_fork | in_case if has_children else _by_file(self._of_model, ignored)
        own = {file for file in unseen if not file.startswith(f"{torch_path}/")}
        whole = own | (read - before_fork.keys() - in_case.keys())
        return Executed(before_fork=before_fork, in_case=in_case, whole=sorted(whole))

    def _restart(self) -> set[Place]:
        started, self._started = self._started, set()
        self._monitoring.restart_events()
        return started

    def _on_start(self, code: CodeType, _: int) -> Any:
        self._started.add((code.co_filename, code.co_firstlineno))
        if code not in READERS:
            return self._monitoring.DISABLE
        read = sys._getframe(1).f_locals[code.co_varnames[0]]
        for each in vars(read).values() if isinstance(read, type) else [read]:
            if isinstance(each := getattr(each, "__code__", each), CodeType):
                self._started.add((each.co_filename, each.co_firstlineno))
        return None


def _audit_hook(opened: set[str], commands: list[list[str]]) -> Any:
    def on_audit(event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(details[0], int) and details[2] & os.O_ACCMODE == os.O_RDONLY:
            opened.add(str(Path(os.fsdecode(details[0])).absolute()))
        elif event == "subprocess.Popen":
            commands.append(list(map(os.fsdecode, (details[0], *details[1]))))
        elif event == "os.fork":
            commands.append([sys.executable])

    return on_audit


def _by_file(places: Iterable[Place], ignored: tuple[str, ...]) -> dict[str, list[int]]:
    lines = defaultdict(list)
    for file, line in places:
        lines[file].append(line)
    absolute = ((str(Path(file).absolute()), found) for file, found in lines.items() if "<" not in file[:1])
    return {file: found for file, found in absolute if not file.startswith(ignored)}
