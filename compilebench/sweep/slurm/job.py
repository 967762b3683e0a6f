"""What a Slurm job does on its node, and what it leaves in its folder.

Each time that Slurm starts the job, it sweeps the cases still left into a new run folder, because it may
have landed on other hardware.
"""

import signal
import traceback
from dataclasses import dataclass
from pathlib import Path

from compilebench.errors import UserError
from compilebench.records.base import Record
from compilebench.records.environment import Environment
from compilebench.records.options import Options
from compilebench.records.result import Result, Status
from compilebench.runs import folder
from compilebench.runs.folder import Run
from compilebench.runs.merging import Software, software
from compilebench.sweep.progress import SweepProgress
from compilebench.sweep.request import Request
from compilebench.sweep.sweep import sweep
from compilebench.system import files
from compilebench.text import indented, redact
from compilebench.views import terminal

ENDING = "ending.json"
KILLED = (-signal.SIGTERM, -signal.SIGKILL, None)  # exit codes. There is none if a DDP rank died


class Ending(Record):
    """A job that came to its own end leaves one. A lost job does not."""

    refusal: str = ""
    own_fault: bool = False


@dataclass(frozen=True)
class Assignment:
    folder: Path
    options: Options  # `selection.only` has the cases
    directory: str
    sources: dict[str, str]
    software: Software

    def __call__(self) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # submitit ignores it
        done = {result.case.id for _, results in results_in(self.folder) for result in results}
        left = tuple(case for case in self.options.selection.only if case not in done)
        start = self.folder / f"start-{len(starts_in(self.folder)) + 1:04}"
        start.mkdir()
        try:
            ending = Ending(own_fault=bool(left) and self._sweep(left, start / "run"))
        except UserError as error:
            ending = Ending(refusal=redact(str(error)))
        except KeyboardInterrupt:
            raise SystemExit("Stopped by Slurm.") from None
        except Exception:
            raise SystemExit(redact(traceback.format_exc())) from None
        files.write_atomically(start / ENDING, ending.model_dump_json())

    def _sweep(self, cases: tuple[str, ...], out: Path) -> bool:
        request = Request.of(self.options.narrowed(cases), self.directory)
        if changed := [
            name for name, content in request.sources.items() if content != self.sources.get(name)
        ]:
            raise UserError(f"{changed[0]} has changed since the job was submitted.")
        return sweep(request, out, False, SweepProgress(terminal.console(), self._require_same_software))[1]

    def _require_same_software(self, environment: Environment) -> None:
        if changes := self.software.differences(software(environment)):
            raise UserError(f"the node has other software than the run began with:\n{indented(changes)}")


def starts_in(job: Path) -> list[Path]:
    return sorted(job.glob("start-*"))


def ending_in(job: Path) -> Ending | None:
    for start in starts_in(job)[-1:]:
        if (start / ENDING).exists():
            return Ending.model_validate_json((start / ENDING).read_bytes())
    return None


def results_in(job: Path) -> list[tuple[Run, list[Result]]]:
    """Slurm ends a job by killing all its processes, so a killed case counts only if its job lived on."""
    found = []
    for start in starts_in(job):
        if folder.has_run(start / "run"):
            lived_on, run = (start / ENDING).exists(), folder.read(start / "run")
            found.append((run, [each for each in run.finished.values() if lived_on or not _killed(each)]))
    return found


def _killed(result: Result) -> bool:
    return result.status is Status.CRASH and result.exit_code in KILLED
