"""Runs the real command line in subprocesses, and reports each result against what was expected of it."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from compilebench.cli.exit_codes import Exit
from compilebench.records.result import Result, Status
from compilebench.runs import folder

ROOT = Path(__file__).resolve().parents[2]
COMPILEBENCH = ("-m", "compilebench")
POLL_S = 1.0
GRACE_S = 5.0  # between asking a command to stop and killing it
TAIL_LINES = 15

# It says what is wrong with a result, or returns "" if that is as it should be.
Expectation = Callable[[Result], str]


def unless(result: Result, *statuses: Status) -> str:
    return "" if result.status in statuses else f"expected {' or '.join(statuses)}"


def passes(result: Result) -> str:
    return unless(result, Status.PASS)


def passes_with_a_speedup(result: Result) -> str:
    return passes(result) or ("" if result.timing else f"it was not timed ({'; '.join(result.notes)})")


def function_of(target: str) -> str:
    """The name after the colon of `file.py:name`."""
    return target.rpartition(":")[2]


def repeated(flag: str, file: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{flag}={file}:{name}" for name in names)


class Report:
    """Prints a line for each check, from any thread, and keeps the faults."""

    def __init__(self) -> None:
        self.checks = 0
        self.faults: list[str] = []
        self._lock = threading.Lock()

    def say(self, text: str) -> None:
        with self._lock:
            print(text, flush=True)

    def left_out(self, what: str, why: str) -> None:
        self.say(f"left out: {what}, because {why}")

    def check(self, what: str, complaint: str) -> None:
        line = f"FAULT {what}  <- {complaint}" if complaint else f"ok    {what}"
        with self._lock:
            self.checks += 1
            if complaint:
                self.faults.append(line)
            print(line, flush=True)


@dataclass(frozen=True)
class Process:
    popen: subprocess.Popen[bytes]
    log: Path
    deadline: float

    def polls(self) -> Iterator[None]:
        """Yields from time to time, and once more at the end. A process that is late is stopped."""
        while self.popen.poll() is None:
            if time.monotonic() > self.deadline:
                self.stop()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.popen.wait(POLL_S)
            yield
        yield

    def stop(self) -> None:
        if self.popen.poll() is not None:
            return
        family = psutil.Process(self.popen.pid).children(recursive=True)
        self.popen.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(GRACE_S)
        self.popen.kill()
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        self.popen.wait()

    def unless_it_exits_with(self, expected: int) -> str:
        """Waits for the process, and says what is wrong with how it ended."""
        for _ in self.polls():
            pass
        if (code := self.popen.returncode) == expected:
            return ""
        if time.monotonic() > self.deadline:
            return f"it was stopped at the part's time limit. Its output is in {self.log}"
        tail = "".join(f"\n      | {line}" for line in self.lines()[-TAIL_LINES:])
        return f"it exited with {code}, not {expected:d}. The end of {self.log}:{tail}"

    def lines(self) -> list[str]:
        return self.log.read_text(errors="replace").splitlines()


@dataclass(frozen=True)
class Driver:
    """What one task has to work with."""

    name: str
    device: str
    out: Path
    jobs: int
    deadline: float
    report: Report

    @property
    def run_folder(self) -> Path:
        return self.out / self.name

    @contextlib.contextmanager
    def python(
        self, label: str, words: Sequence[str], variables: Mapping[str, str] | None = None
    ) -> Iterator[Process]:
        log = self.out / f"{self.name}.{label}.log"
        with log.open("wb") as file:
            popen = subprocess.Popen(
                [sys.executable, *words],
                cwd=ROOT,
                env={**os.environ, **(variables or {})},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )
        process = Process(popen, log, self.deadline)
        try:
            yield process
        finally:
            process.stop()

    def sweep(self, flags: Sequence[str], expectation: Expectation) -> list[Result]:
        """Check each case of a `compilebench run` as it ends, and then the exit code."""
        words = ["run", f"--device={self.device}", f"--jobs={self.jobs}", f"--out={self.run_folder}", *flags]
        start, planned = time.monotonic(), list[str]()
        seen: dict[str, Result] = {}
        with self.python("run", [*COMPILEBENCH, *words]) as process:
            for _ in process.polls():
                if not folder.has_run(self.run_folder):
                    continue
                run = folder.read(self.run_folder)
                planned = [case.id for case in run.manifest.cases]
                for key, result in run.finished.items():
                    if key not in seen:
                        seen[key] = result
                        self.report.check(_line(result), expectation(result))
            for key in planned:
                if key not in seen:
                    self.report.check(key, "it did not finish")
            some_failed = any(result.status.is_failure for result in seen.values())
            complaint = process.unless_it_exits_with(Exit.SOME_FAILED if some_failed else Exit.OK)
        summary = f"{self.name}: {len(seen)} cases in {time.monotonic() - start:.0f} s, {self.jobs} at once"
        self.report.check(summary, complaint or ("" if seen else "no case ran"))
        return list(seen.values())


@dataclass(frozen=True)
class Task:
    """The tasks of a part run side by side."""

    name: str
    share: int  # of the cores, relative to the part's other tasks
    run: Callable[[Driver], object]


def sweep(name: str, share: int, flags: Sequence[str], expectation: Expectation) -> Task:
    return Task(name, share, lambda driver: driver.sweep(flags, expectation))


def _line(result: Result) -> str:
    figures = {
        "ratio": result.error_ratio,
        "sensitivity": result.sensitivity,
        "speedup": result.timing.speedup.value if result.timing else None,
    }
    words = [f"{name} {value:.3g}" for name, value in figures.items() if value is not None]
    case = result.case.id.replace("tests/faults/", "").replace("tests/models/", "")
    return "  ".join([case, result.status, *words, result.reason]).rstrip()
