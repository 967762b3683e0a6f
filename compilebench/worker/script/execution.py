"""What every run of a script has in common, within the script's own process."""

import contextlib
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import torch

from compilebench.records import protocol
from compilebench.records.hooks import Hook
from compilebench.records.result import Capture
from compilebench.records.script import Command
from compilebench.text import describe
from compilebench.worker import devices, setup, tf32
from compilebench.worker.compile.compilation import Compilation
from compilebench.worker.internals import dynamo
from compilebench.worker.perf.openmp import NoSpin
from compilebench.worker.script import launch
from compilebench.worker.script.models import Compiling, Model, Models
from compilebench.worker.script.process import own_faults_reported, wait_to_be_killed
from compilebench.worker.script.steps import Steps, Unit
from compilebench.worker.state.walk import Unwalked, tensors_in
from compilebench.worker.state.workload import Call
from compilebench.worker.supervised import SupervisedContext

TAIL_BYTES = 2000


@dataclass(frozen=True)
class Plan:
    """How to run the script. The first eager run finds out most of it."""

    unit: Unit
    steps: int
    compiling: Compiling = Compiling.NOTHING
    models: int | None = None
    trains: tuple[bool, ...] = ()  # for each use of a model. The run goes on until it has met them all
    most_calls: float = math.inf  # of models, beyond which it has taken another course
    draws: bool = True  # a model draws random numbers
    is_dry: bool = False  # the models are made ready to be compiled, but the script runs them eagerly


class Failure(NamedTuple):
    description: str
    is_out_of_memory: bool


class Execution(Unwalked):
    """A subclass says what is done around each call and after each step, and what it has found."""

    def __init__(self, task: protocol.Measure, context: SupervisedContext, plan: Plan) -> None:
        self.task = task
        self.context = context
        self.plan = plan
        self.steps = Steps(plan.unit)
        self.step = 0  # how many have ended
        self.device = "cpu"  # that the models have used
        self.has_drawn = False
        self.recompiles = 0
        self.own_backends: set[str] = set()  # of what the script compiled and called, in an eager run
        self.no_spin = NoSpin()
        self.calls = 0
        self.seen: set[tuple[str, bool]] = set()  # each model's name, and whether grad was enabled
        self._hooks = contextlib.ExitStack()

    def __call__(self, parent: Connection, folder: Path) -> None:
        task, case = self.task, self.task.case
        self.parent = parent
        device = case.device if ":" in case.device else "cpu"  # a script starts its accelerator itself
        self.backend = setup.set_up(task, device, task.cache, self.context.note_unity_build)
        launch.confine(task, folder)
        self.no_spin.begin()
        self.compilation = Compilation(self.backend, self.context.clock, own="kept", broken=task.broken)
        self.models = Models(case, self.backend, self.plan.compiling, self._observe, self.plan.models)
        if self.plan.compiling is Compiling.NOTHING or self.plan.is_dry:
            self._hooks.enter_context(dynamo.own_compiles_off(self.own_backends))
        else:
            self._hooks.enter_context(self.compilation.begun(self.uses_eager_rng))
        if case.tf32:
            self._hooks.enter_context(tf32.only(case.device, tf32.operators(case.device, matmul_too=True)))
        self._hooks.enter_context(self.models.watching(self._look))
        self._hooks.enter_context(self.steps.watching(self._backward, self._look))
        self.begin()
        try:
            launch.run(Command.parse(case.name), case.seed)
        except SystemExit as error:
            self.finish(_exit_failure(error, task) if error.code else None)
        except BaseException as error:
            self.context.log(error)
            if devices.is_short_of_memory(self.device, error):
                self.context.note_short_of_device_memory()
            self.finish(Failure(describe(error), devices.is_out_of_memory(error)))
        self.finish(None)

    def finish(self, failure: Failure | None = None) -> NoReturn:
        with own_faults_reported(self.parent):
            self._hooks.close()
            self.parent.send(self.report(failure))
        wait_to_be_killed()

    def capture(self) -> Capture | None:
        return None if Hook.COUNTERS in self.task.broken else dynamo.capture(self.recompiles)

    # For subclasses.

    uses_eager_rng = False

    def begin(self) -> None:
        """Just before the script starts."""

    def forward(self, model: Model, call: Call) -> Any:
        raise NotImplementedError

    def backward(self, roots: Any) -> contextlib.AbstractContextManager[Any]:
        raise NotImplementedError

    def end_step(self) -> None:
        raise NotImplementedError

    def look(self) -> None:
        """Whenever the script is between its models' calls and passes."""

    def report(self, failure: Failure | None) -> object:
        raise NotImplementedError

    def _observe(self, model: Model, call: Call) -> Any:
        compiles, is_first = self.compilation.compiles, not model.calls
        if is_first:
            found = {str(tensor.device) for tensor in tensors_in((model.plain, call))} - {"cpu", "meta"}
            self.device = min(found, default=self.device)
        model.calls += 1
        self.calls += 1
        self.seen.add((model.name, torch.is_grad_enabled()))
        with self._own_random_numbers() if self.plan.draws else contextlib.nullcontext():
            result = self.forward(model, call)
        self.recompiles += not is_first and self.compilation.compiles != compiles
        self.steps.count(Unit.CALL, model)
        return result

    @contextlib.contextmanager
    def _own_random_numbers(self) -> Iterator[None]:
        """A compiled model uses up other numbers than eager does, which must not change later batches."""
        with devices.generators_kept():
            devices.seed_torch(zlib.crc32(f"{self.task.case.seed} {self.calls}".encode()))
            before = None if self.has_drawn else devices.rng_state()
            yield
            self.has_drawn = self.has_drawn or devices.rng_state() != before

    @contextlib.contextmanager
    def _backward(self, roots: Any) -> Iterator[None]:
        is_compiled = self.plan.compiling is not Compiling.NOTHING and not self.models.is_inside
        with self.backward(roots), self.compilation.backward() if is_compiled else contextlib.nullcontext():
            yield

    def _look(self) -> None:
        if not self.models.is_inside:
            with own_faults_reported(self.parent), torch.inference_mode(False):
                if self.steps.has_just_ended():
                    self.step += 1
                    self.end_step()
                self.look()


def _exit_failure(error: SystemExit, task: protocol.Measure) -> Failure:
    """A script that refuses its arguments prints why, and exits."""
    if not isinstance(error.code, int):
        return Failure(f"the script exited: {error.code}", False)
    with (task.folder / "output").open("rb") as output:
        output.seek(max(0, output.seek(0, 2) - TAIL_BYTES))
        last = output.read().decode(errors="replace").strip().rpartition("\n")[2]
    return Failure(f"the script exited with code {error.code}. The log ends: {last}", False)
