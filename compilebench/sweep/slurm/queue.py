"""Submits, lists and cancels the Slurm jobs of one run."""

import contextlib
import importlib.util
import io
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from compilebench.errors import UserError
from compilebench.records.options import Cluster
from compilebench.system.files import digest
from compilebench.text import one_line

ENDED = frozenset(
    {
        *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
        *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
    }
)
# Reasons for which a job would wait for ever. By default, sbatch accepts such a job.
# PartitionNodeLimit is not among them, because Slurm also gives it while nodes are down or drained.
IMPOSSIBLE = frozenset({"(PartitionConfig)", "(PartitionTimeLimit)"})
CANCEL_TIMEOUT_S = 120


class SlurmError(UserError):
    """Slurm refused, or did not answer."""


class Queue:
    """The jobs are named after the run folder, so a later process finds those of one that was killed."""

    def __init__(self, out: Path) -> None:
        if not importlib.util.find_spec("submitit"):
            raise UserError(
                "--executor slurm needs submitit, the slurm extra. To get it: "
                f"{shlex.quote(sys.executable)} -m pip install submitit"
            )
        for program in ("sbatch", "srun", "squeue", "scancel"):
            if not shutil.which(program):
                raise UserError(f"--executor slurm needs {program} on PATH. Run it on a Slurm login node.")
        _require_plain("the run folder", str(out.resolve()))
        self._name = f"compilebench-{digest(bytes(out.resolve()))[:12]}"

    def submit(self, task: Callable[[], None], folder: Path, cluster: Cluster) -> str:
        """Returns the job's id."""
        import submitit
        from submitit.core.utils import FailedJobError, FailedSubmissionError

        _require_plain("--slurm-partition", cluster.partition or "")
        asked = {"JOB_NAME": self._name, "TIMELIMIT": cluster.minutes, "PARTITION": cluster.partition}
        for name, value in {**asked, "GPUS_PER_NODE": cluster.gpus}.items():
            if value:  # sbatch would prefer the variable to the script
                os.environ.pop(f"SBATCH_{name}", None)
        executor = submitit.SlurmExecutor(folder, python=f"exec {shlex.quote(sys.executable)} -P")
        executor.update_parameters(
            job_name=self._name,
            partition=cluster.partition,
            time=cluster.minutes,
            gpus_per_node=cluster.gpus,
            **({"cpus_per_task": cluster.cpus} if cluster.cpus else {"exclusive": True, "mem": "0"}),
            additional_parameters={"requeue": True},
            wckey=None,
            stderr_to_stdout=True,
            use_srun=False,  # the batch script has every core of the allocation, and a step may not
            setup=["unset SLURM_ARRAY_JOB_ID SLURM_ARRAY_TASK_ID"],  # inherited, if we run in an array
        )
        try:
            with contextlib.redirect_stderr(io.StringIO()):  # submitit prints what it also raises
                return executor.submit(task).job_id
        except (FailedJobError, FailedSubmissionError) as error:
            raise SlurmError(f"Slurm refused the job. {one_line(str(error))}") from None

    def states(self) -> dict[str, tuple[str, str]]:
        """By id, the state of each job that Slurm remembers, and its node or why it waits."""
        lines = self._call("squeue", "--all", "--states=all", "--noheader", "--format=%i|%T|%R").splitlines()
        return {job: (state, where) for job, state, where in (line.split("|", 2) for line in lines)}

    def cancel(self) -> None:
        """Returns once no job can write any more."""
        self._call("scancel")
        deadline = time.monotonic() + CANCEL_TIMEOUT_S
        while alive := [job for job, (state, _) in self.states().items() if state not in ENDED]:
            if time.monotonic() > deadline:
                raise SlurmError(f"Slurm has not ended these cancelled jobs: {', '.join(alive)}.")
            time.sleep(0.5)

    def _call(self, program: str, *words: str) -> str:
        unfiltered = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
        done = subprocess.run(
            [program, f"--name={self._name}", f"--user={os.getuid()}", *words],
            env=unfiltered,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise SlurmError(f"{program} failed. {one_line(done.stderr)}")
        return done.stdout


def _require_plain(what: str, text: str) -> None:
    """Slurm expands these in file names, and a line break would end an #SBATCH line."""
    if bad := [character for character in text if character in "%\\" or not character.isprintable()]:
        raise UserError(f"Slurm cannot take the {bad[0]!r} in {what}, {text!r}.")
