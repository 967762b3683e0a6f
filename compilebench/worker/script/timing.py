"""Times the script's whole step. An eager and a compiled process take turns at the same steps."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from compilebench.records import protocol
from compilebench.records.result import Capture, CompileTime, PeakMemory, Timing
from compilebench.records.stats import estimate_speedup
from compilebench.worker import devices
from compilebench.worker.script.execution import Execution, Failure, Plan
from compilebench.worker.script.models import Compiling, Model
from compilebench.worker.script.process import ScriptProcess
from compilebench.worker.state.tensors import storage_bytes
from compilebench.worker.state.walk import tensors_in
from compilebench.worker.state.workload import Call
from compilebench.worker.supervised import SupervisedContext

QUIET_STEPS = 2  # in a row without a compile, which end the warm-up
LONGEST_WARM_UP = 20  # steps
TURN_S = 0.2  # a turn grows to this, so that waking a process is no part of what is timed
FEWEST_PAIRS, USUAL_PAIRS = 4, 10
# After each of these many seconds, stop if the interval is this tight. The last is the budget.
LOOKS = ((5.0, 0.015), (10.0, 0.025), (20.0, 0.04), (30.0, 0.0))
WAITING_EVERY = 8  # turns, the device is waited for around each pass, which shows the time outside them


class Turn(NamedTuple):
    steps: int = 1
    is_timed: bool = False
    waits: bool = False
    measures_memory: bool = False


class Taken(NamedTuple):
    step_s: float
    inside_s: float  # of that, in the models' passes. It is right only if the device was waited for
    has_compiled: bool
    peak_bytes: int | None


class Ended(NamedTuple):
    """The script's last word."""

    failure: Failure | None
    step: int
    compile_time: CompileTime | None
    capture: Capture | None
    seen: set[tuple[str, bool]]


@dataclass(frozen=True)
class Measured:
    compiled: Ended
    timing: Timing | None = None
    memory: PeakMemory | None = None
    outside_share: float | None = None
    notes: tuple[str, ...] = ()
    compilers_failure: Failure | None = None  # at a step that eager got past


def measure(task: protocol.Measure, context: SupervisedContext, plan: Plan, fits_twice: bool) -> Measured:
    fewest = task.settings.repeat or USUAL_PAIRS
    eager_plan = replace(plan, compiling=Compiling.NOTHING)
    context.enter(protocol.COMPILING.name)
    with contextlib.ExitStack() as stack:
        compiled = stack.enter_context(_Side(task, context, plan))
        compiled.warm_up()
        context.enter(protocol.TIMING.name)
        if fits_twice:
            eager = stack.enter_context(_Side(task, context, eager_plan))
            eager.catch_up(compiled)
            with context.alone():
                _take_turns([compiled, eager], fewest)
                for side in (compiled, eager):
                    side.measure_memory()
        else:
            with context.alone():
                _take_turns([compiled], fewest)
                compiled.measure_memory()
                compiled.end()
                stack.close()
                eager = stack.enter_context(_Side(task, context, eager_plan))
                eager.catch_up(compiled)
        return _measured(eager, compiled, fits_twice)


def _take_turns(sides: Sequence["_Side"], fewest: int) -> None:
    """The sides alternate in going first, until the interval is tight or the budget is spent."""
    first, start, pairs = sides[0], time.monotonic(), 0
    for side in sides:
        side.process.pause()
    for seconds, good_enough in LOOKS:
        while pairs < fewest or time.monotonic() < start + seconds:
            if any(side.ended for side in sides):
                return
            # Turns start short, since nothing tells how many steps the script has left.
            steps = min(math.ceil(TURN_S / first.turns[-1][1].step_s), 1 + pairs * pairs // USUAL_PAIRS)
            for side in sides[:: -1 if pairs % 2 else 1]:
                side.process.resume()
                side.take(Turn(steps, is_timed=True, waits=pairs % WAITING_EVERY == 1))
                side.process.pause()
            pairs += 1
        samples = _samples(*sides) if len(sides) > 1 else None
        if not samples or (pairs >= FEWEST_PAIRS and estimate_speedup(*samples).uncertainty < good_enough):
            return


def _samples(*sides: "_Side") -> list[list[float]]:
    timed = [[taken.step_s for turn, taken in side.turns if turn.is_timed] for side in sides]
    return [samples[: min(map(len, timed))] for samples in timed] if len(min(timed, key=len)) > 1 else []


def _measured(eager: "_Side", compiled: "_Side", took_turns: bool) -> Measured:
    samples, endings = _samples(eager, compiled), (eager.end(), compiled.end())
    failure, notes = endings[0].failure or endings[1].failure, []
    is_eagers_too = endings[0].failure and endings[0].step <= endings[1].step
    if endings[1].failure and not endings[1].failure.is_out_of_memory and not is_eagers_too:
        return Measured(endings[1], compilers_failure=endings[1].failure)
    if failure:
        notes.append(f"timing ended where the script raised {failure.description}")
    if not samples or len(samples[0]) < FEWEST_PAIRS:
        notes.append(f"no speedup, because it ended after {min(each.step for each in endings)} steps")
        return Measured(endings[1], notes=tuple(notes))
    peaks = [taken.peak_bytes for side in (eager, compiled) for _, taken in side.turns if taken.peak_bytes]
    seen = [taken for turn, taken in eager.turns if turn.waits or (turn.is_timed and eager.is_on_cpu)]
    timing = Timing(eager_s=samples[0], compiled_s=samples[1])
    if not took_turns:
        notes.append("two copies do not fit in memory, so eager was timed afterwards, and not in turns")
    notes += timing.notes
    return Measured(
        endings[1],
        timing,
        PeakMemory(eager_bytes=peaks[0], compiled_bytes=peaks[1]) if len(peaks) == 2 else None,
        1 - sum(taken.inside_s for taken in seen) / sum(taken.step_s for taken in seen),
        tuple(notes),
    )


class _Side(contextlib.AbstractContextManager["_Side"]):
    """One of the two processes, as the case's process sees it."""

    def __init__(self, task: protocol.Measure, context: SupervisedContext, plan: Plan) -> None:
        self.process = ScriptProcess(task.folder, _Timed(task, context, plan))
        self.is_on_cpu = task.case.device == "cpu"
        self.turns: list[tuple[Turn, Taken]] = []
        self.asked: list[Turn] = []  # with the one in which it ended
        self.ended: Ended | None = None

    def take(self, turn: Turn | None) -> None:
        if not self.ended:
            self.asked += [turn] if turn else []
            self.process.send(turn)
            if isinstance(answer := self.process.receive(), Ended):
                self.ended = answer
            elif turn:
                self.turns.append((turn, answer))

    def warm_up(self) -> None:
        quiet = 0
        while quiet < QUIET_STEPS and len(self.turns) < LONGEST_WARM_UP and not self.ended:
            self.take(Turn())
            quiet = 0 if self.ended or self.turns[-1][1].has_compiled else quiet + 1

    def measure_memory(self) -> None:
        """Last, because the profiler's own allocations change how often malloc gives pages back."""
        self.process.resume()
        self.take(Turn(measures_memory=True))

    def catch_up(self, other: "_Side") -> None:
        for turn in other.asked:
            self.take(turn)

    def end(self) -> Ended:
        self.process.resume()
        self.take(None)
        assert self.ended
        return self.ended

    def __exit__(self, *_: object) -> None:
        self.process.__exit__()


class _Timed(Execution):
    """The same process from within."""

    def begin(self) -> None:
        self._next_turn()

    def forward(self, model: Model, call: Call) -> Any:
        if self._turn.is_timed or self.plan.compiling is Compiling.NOTHING:
            with self._pass():
                return model.run(*call.args, **call.kwargs)
        with self.compilation.metered(), self.compilation.forward():
            result = model.run(*call.args, **call.kwargs)
            devices.synchroniser(self.device)()
            return result

    def backward(self, roots: Any) -> contextlib.AbstractContextManager[Any]:
        if self.models.is_inside or not self.models.called:
            return contextlib.nullcontext()
        is_metered = not self._turn.is_timed and self.plan.compiling is not Compiling.NOTHING
        return self.compilation.metered() if is_metered else self._pass()

    def end_step(self) -> None:
        if self.step == self._last_step:
            devices.synchroniser(self.device)()
            seconds, steps = time.perf_counter() - self._began, self._turn.steps
            self._measuring.close()
            has_compiled = self.compilation.compiles != self._compiles
            self.parent.send(Taken(seconds / steps, self._inside_s / steps, has_compiled, self._peak_bytes()))
            self._next_turn()

    def report(self, failure: Failure | None) -> Ended:
        has_cost = self.compilation.graph_runs and self.step
        return Ended(
            failure, self.step, self.compilation.cost() if has_cost else None, self.capture(), self.seen
        )

    def _next_turn(self) -> None:
        if not (turn := self.parent.recv()):
            self.finish()
        self._turn: Turn = turn
        if turn.is_timed:
            self.no_spin.end()
        self._measuring = contextlib.ExitStack()
        self._peak = (
            self._measuring.enter_context(devices.peak(self.device)) if turn.measures_memory else None
        )
        self._last_step, self._compiles = self.step + turn.steps, self.compilation.compiles
        self._inside_s, self._began = 0.0, time.perf_counter()

    def _peak_bytes(self) -> int | None:
        if not self._peak or self._peak.added is None:
            return None
        if self.device != "cpu":
            return self._peak.before + self._peak.added + devices.graph_pool_bytes(self.device)
        held = [model.modules for model in self.models.called], [each.state for each in self.steps.optimizers]
        return storage_bytes(tensors_in(held)) + self._peak.added

    @contextlib.contextmanager
    def _pass(self) -> Iterator[None]:
        wait = devices.synchroniser(self.device if self._turn.waits else "cpu")
        wait()
        began = time.perf_counter()
        yield
        wait()
        self._inside_s += time.perf_counter() - began
