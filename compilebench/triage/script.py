"""Has a script written for the smallest thing that fails, and runs it before it is offered."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from compilebench.records.protocol import MODEL_COPY, SCRIPT, TENSORS
from compilebench.sweep.server import signal_task, tail
from compilebench.system import disk
from compilebench.system.redaction import Secrets
from compilebench.triage import diagnosis as headings
from compilebench.triage.diagnosis import Diagnosis
from compilebench.triage.prober import OutOfTimeError, TrialResult
from compilebench.triage.search import Search

FILES = (SCRIPT, TENSORS, MODEL_COPY)
TORCHS_WARNINGS = re.compile(r"^W\d{4} .*\n", re.MULTILINE)
WITHOUT_COMPILEBENCH = (
    "import runpy, sys; sys.modules.update(compilebench=None, compilebench_suites=None);"
    " del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
)


def write(search: Search, diagnosis: Diagnosis) -> None:
    scratch, directory = search.prober.session.server.scratch, search.prober.session.request.directory
    why = ""
    for tried in _candidates(search.trail):
        with tempfile.TemporaryDirectory(dir=scratch) as name:
            folder = Path(name)
            written = search.prober.one(tried.trial.cut(script=(folder, tried.result))).result
            if not written:
                why = written.reason
                continue
            if not _cleared_of_secrets(folder):
                why = "its tensors would hold a secret from the environment"
                continue
            with (
                _running(folder, scratch, directory, "--eager") as control,
                _running(folder, scratch, directory) as real,
            ):
                codes = [_wait(process, search.prober.deadline) for process in (control, real)]
            output = TORCHS_WARNINGS.sub("", tail(folder / "output")).replace(f"{folder}/", "")
            if codes == [0, 1]:
                for file in FILES:
                    (diagnosis.folder / file).unlink(missing_ok=True)
                    if (folder / file).exists():
                        shutil.move(folder / file, diagnosis.folder / file)
                diagnosis.script_output = output
                diagnosis.note(headings.SCRIPT, f"{diagnosis.folder / SCRIPT} fails without compilebench")
                return
            disk.temporary().require_room()
            last = tail(folder / ("output--eager" if codes[0] else "output")).rpartition("\n")[2]
            why = f"the one written exited with {codes[1]}, and with {codes[0]} under --eager: {last}"
    diagnosis.note(headings.SCRIPT, f"none, because {why}")


def _cleared_of_secrets(folder: Path) -> bool:
    """Before the script is tried, so that the files which are offered are the ones that failed."""
    secrets = Secrets()
    for file in filter(Path.exists, (folder / SCRIPT, folder / MODEL_COPY)):
        file.write_bytes(os.fsencode(secrets.redact(os.fsdecode(file.read_bytes()))))
    return not secrets.are_in((folder / TENSORS).read_bytes())


def _candidates(trail: list[TrialResult]) -> Iterator[TrialResult]:
    """The smallest graph, the smallest module, and the whole model."""
    modules = [tried for tried in trail if tried.trial.probe.graph is None]
    return iter({id(tried): tried for tried in (trail[-1], modules[-1], trail[0])}.values())


@contextlib.contextmanager
def _running(
    folder: Path, scratch: Path, directory: str, flag: str = ""
) -> Iterator[subprocess.Popen[bytes]]:
    with (folder / f"output{flag}").open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", WITHOUT_COMPILEBENCH, folder / SCRIPT, *[flag] * bool(flag)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=directory,
            env=os.environ | {"TMPDIR": str(scratch)},
            start_new_session=True,
        )
    try:
        yield process
    finally:
        signal_task(process.pid, signal.SIGKILL)
        process.wait()


def _wait(process: subprocess.Popen[bytes], deadline: float) -> int:
    try:
        return process.wait(max(0, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        raise OutOfTimeError from None
