"""The evidence about eager's own error, in the order in which it is gathered, and only while it is needed.

To add a kind of evidence, write its two functions and put a `Stage` in `STAGES`.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import torch

from compilebench.text import describe
from compilebench.worker import devices
from compilebench.worker.check.arithmetic import JitterOptions, Rounding
from compilebench.worker.check.judge import Verdict, judge
from compilebench.worker.check.policy import HALF
from compilebench.worker.check.runner import CallError, Context, Runner, RunOptions
from compilebench.worker.check.sensitivity import sensitivity
from compilebench.worker.check.tolerances import NoiseRun, Tolerances, tolerances, widened
from compilebench.worker.check.trace import EagerRun, Trace
from compilebench.worker.shared_files import SharedFiles
from compilebench.worker.state.snapshot import Role, same

T = TypeVar("T")

EAGER = "eager"  # as the reference, where nothing wider can be had
SLOWEST_REFERENCE_S = 60.0  # in float64, which a consumer card runs at 1/64 of its float32 speed
Fits = Callable[[int, float], bool]  # true if `weights + growth * activations` bytes fit in the memory limit


@dataclass(frozen=True, eq=False)
class Evidence:
    """What is known of one workload so far, and the means to learn more."""

    runner: Runner
    eager: EagerRun
    tolerances: Tolerances
    fits: Fits
    references: SharedFiles
    watch: Context = nullcontext  # around each pass of the reference's first call
    reference: str = EAGER
    notes: tuple[str, ...] = ()
    stages: tuple[str, ...] = ()  # that have been gathered
    can_jitter: bool = True
    float64_s: float = 0.0  # the estimated time of one call in float64, on a device that is slow at it
    on_shortage: Callable[[], None] = lambda: None  # called if the device has no room for some evidence

    def once(self, name: str, compute: Callable[[], T]) -> T:
        """What another case or sweep computed is used only if its eager run gave the very same bits."""
        return self.references.once(f"{name} {self.eager.digest}", compute) if self.references else compute()

    def with_noise(self, run: NoiseRun) -> "Evidence":
        return replace(self, tolerances=widened(self.eager, self.tolerances, run))

    def about(self, runner: Runner, eager: EagerRun) -> "Evidence":
        """No evidence yet, about other calls, weights or settings of the same model."""
        nothing = Tolerances(runner.policy)
        return Evidence(
            runner,
            eager,
            nothing,
            self.fits,
            self.references,
            float64_s=self.float64_s,
            on_shortage=self.on_shortage,
        )

    def with_note(self, note: str) -> "Evidence":
        return replace(self, notes=(*self.notes, note))

    def is_short_of_memory(self, error: BaseException) -> bool:
        cause = error.cause if isinstance(error, CallError) else error
        if is_short := devices.is_short_of_memory(self.runner.case.device, cause):
            self.on_shortage()
        return is_short

    @property
    def has_one_reference(self) -> bool:
        return len(self.tolerances.reference or self.eager.trace) < len(self.eager.trace)


class Stage(NamedTuple):
    name: str
    is_needed: Callable[[Evidence, Verdict], bool]
    gather: Callable[[Evidence], Evidence]


def check(evidence: Evidence, compiled: Trace) -> tuple[Evidence, Verdict]:
    """Judge, gather the first stage that the verdict needs, and judge again until it needs none.

    Given an empty trace, it gathers what is needed whatever the compiler does.
    """
    while True:
        verdict = judge(compiled, evidence.eager, evidence.tolerances)
        remaining = (stage for stage in STAGES if stage.name not in evidence.stages)
        if not (stage := next((stage for stage in remaining if stage.is_needed(evidence, verdict)), None)):
            return evidence, verdict
        evidence = replace(stage.gather(evidence), stages=(*evidence.stages, stage.name))


def gathered(first: Evidence, runner: Runner) -> Evidence:
    """What is needed whatever the compiler does, about other calls, weights or settings than `first`'s."""
    return check(first.about(runner, runner.record_eager()), [])[0]


def _may_share_a_reference(evidence: Evidence, _: Verdict) -> bool:
    """A catalog model's calls are draws from one distribution, so the first shows how noisy all of them are.

    That does not hold for gradients through ReLUs, whose noise depends on which inputs change sign.
    """
    case, workload = evidence.runner.case, evidence.runner.workload
    are_alike = workload.varied and len(workload.calls) > 1 and not case.varies_shapes and not case.ddp
    is_float32 = evidence.eager.precision == torch.float32 and not case.operand_precision
    return are_alike and not workload.is_operator and is_float32 and not evidence.eager.has_kinks


def _first_calls_reference(evidence: Evidence) -> Evidence:
    found = _with_reference(evidence, torch.float64, calls=1)
    return evidence if isinstance(found, str) else found


def _needs_every_reference(evidence: Evidence, verdict: Verdict) -> bool:
    policy = evidence.tolerances.policy
    if not evidence.has_one_reference or verdict.wrong or verdict.error_ratio > policy.first_call_ratio:
        return True
    ulps = policy.noisy_ulps if evidence.eager.step else policy.first_call_ulps
    return bool(verdict.sensitivity.why_inconclusive) or _sees_less_than(ulps, verdict)


def _every_reference(evidence: Evidence) -> Evidence:
    """The widest that can be had: float64, then float32 for a 16-bit model, then eager itself."""
    precision, obstacle = evidence.eager.precision, ""
    wider = [torch.float64] * (precision != torch.float64) + [torch.float32] * (precision in HALF)
    for dtype in wider:
        if not isinstance(found := _with_reference(evidence, dtype), str):
            break
        obstacle = obstacle or found
    else:
        alone = tolerances(evidence.eager, None, (), evidence.tolerances.policy)
        found = replace(evidence, tolerances=alone, reference=EAGER)
    note = f"the reference is {found.reference}, because float64 {obstacle}"
    return found.with_note(note) if obstacle else found


def _with_reference(evidence: Evidence, dtype: torch.dtype, calls: int | None = None) -> Evidence | str:
    """The evidence with a reference in `dtype`, or else why there can be none."""
    runner, eager, policy = evidence.runner, evidence.eager, evidence.tolerances.policy
    seconds = evidence.float64_s * (calls or len(eager.trace))
    if dtype == torch.float64 and seconds > SLOWEST_REFERENCE_S:
        return f"would take about {seconds:.0f} s on this device"
    growth = policy.reference_memory * dtype.itemsize / runner.dtype.itemsize
    # Main memory is reckoned beforehand, since running out of it is fatal. A device's is simply tried.
    ways = [False] * evidence.fits(runner.weight_bytes, growth)
    ways += [True] * (not eager.step and evidence.fits(2 * runner.weight_bytes, growth))
    for lazily in ways:
        options = RunOptions(calls=calls, widened_to=dtype, widens_lazily=lazily)
        record = partial(runner.record, eager, options, watch=evidence.watch)
        try:
            reference = evidence.once(f"{dtype} {calls} {lazily}", record)
            break
        except (CallError, torch.OutOfMemoryError) as error:
            if not evidence.is_short_of_memory(error):
                return f"raised {error}"
        except TypeError as error:  # the device has no such dtype
            return f"raised {describe(error)}"
    else:
        return "does not fit in memory"
    found = tolerances(eager, reference, (), policy)
    if sensitivity(eager, found).has_noisy_output:
        return "gives quite another result than eager"
    return replace(evidence, tolerances=found, reference=str(dtype).removeprefix("torch."))


def _needs_second_eager_run(evidence: Evidence, verdict: Verdict) -> bool:
    if verdict.wrong or evidence.reference == EAGER:
        return True
    return not evidence.eager.step and _sees_less_than(evidence.tolerances.policy.noisy_ulps, verdict)


def _second_eager_run(evidence: Evidence) -> Evidence:
    trace = evidence.runner.record(evidence.eager)
    found = evidence.with_noise(NoiseRun(trace, is_whole=True))
    is_deterministic = all(
        ours.keys() == theirs.keys() and all(same(ours[key], theirs[key]) for key in ours)
        for ours, theirs in zip(trace, evidence.eager.trace, strict=True)
    )
    note = "eager is not deterministic, and its variation counts as noise"
    return found if is_deterministic else found.with_note(note)


def _has_operand_precision(evidence: Evidence, _: Verdict) -> bool:
    return bool(evidence.runner.case.operand_precision)


def _operand_precision(evidence: Evidence) -> Evidence:
    precision = evidence.runner.case.operand_precision
    note = f"matrix products and convolutions are declared to round their operands to {precision}"
    return _with_rounding(evidence, Rounding(precision)).with_note(note)


def _needs_tf32(evidence: Evidence, verdict: Verdict) -> bool:
    """Eager's kernels may have declined to use TF32 where the compiler's did use it."""
    return bool(verdict.wrong and evidence.runner.tf32)


def _tf32(evidence: Evidence) -> Evidence:
    return _with_rounding(evidence, Rounding("tf32", evidence.runner.tf32))


def _with_rounding(evidence: Evidence, rounding: Rounding) -> Evidence:
    return evidence.with_noise(
        NoiseRun(evidence.runner.record(evidence.eager, RunOptions(rounding=rounding)))
    )


def _has_wrong_floats(evidence: Evidence, verdict: Verdict) -> bool:
    return any(each.deviation for each in verdict.wrong)


def _float32_scalars(evidence: Evidence) -> Evidence:
    try:
        trace = evidence.runner.record(evidence.eager, RunOptions(float32_scalars=True))
    except CallError:  # the model needs a true float
        return evidence
    # A number that the model keeps or returns has another type in this run, which says nothing of eager.
    alike = [
        {key: ours[key] if key in ours and ours[key].form == own.form else own for key, own in theirs.items()}
        for ours, theirs in zip(trace, evidence.eager.trace, strict=True)
    ]
    return evidence.with_noise(NoiseRun(alike))


def _needs_jitter(number: int, evidence: Evidence, verdict: Verdict) -> bool:
    if (
        number == 1
        and not evidence.has_one_reference
        and (evidence.reference == EAGER or evidence.eager.step)
    ):
        return True
    if any(each.key.role in (Role.ALIAS, Role.EARLIER) for each in verdict.wrong):
        return False  # rounding cannot change which tensors share memory
    # One pair of runs can miss a rare tie, but hardly one on every call.
    is_on_every_call = len({each.call for each in verdict.wrong if each.ratio != math.inf}) == len(
        evidence.eager.trace
    )
    return bool(verdict.wrong) and evidence.can_jitter and (number == 1 or not is_on_every_call)


def _jitter(number: int, evidence: Evidence, of_results: bool = False) -> Evidence:
    runner, traces = evidence.runner, []
    for sign in (1, -1):
        jitter = JitterOptions(
            runner.case.seed + number, sign, evidence.reference == EAGER, of_results=of_results
        )
        record = partial(runner.record, evidence.eager, RunOptions(jitter=jitter))
        try:
            traces.append(evidence.once(f"jitter {jitter.seed} {sign} {evidence.reference}", record))
        except CallError as error:
            evidence.is_short_of_memory(error)
            note = f"ties could not be told from faults: jitter raised {error}"
            return replace(evidence, can_jitter=False).with_note(note)
    return evidence.with_noise(NoiseRun(traces[0], opposite=traces[1], is_smooth=of_results))


def _sees_less_than(ulps: float, verdict: Verdict) -> bool:
    """True if an error of this many ulps would pass."""
    return (verdict.sensitivity.smallest_error or 0) > ulps * torch.finfo(verdict.eager.precision).eps


STAGES = (
    Stage("first call's reference", _may_share_a_reference, _first_calls_reference),
    Stage("reference", _needs_every_reference, _every_reference),
    Stage("second eager run", _needs_second_eager_run, _second_eager_run),
    Stage("operand precision", _has_operand_precision, _operand_precision),
    Stage("TF32", _needs_tf32, _tf32),
    Stage("float32 scalars", _has_wrong_floats, _float32_scalars),
    # Where a function is flat, moving its operand shows nothing of its rounding, which may then not cancel.
    Stage("jittered results", _has_wrong_floats, partial(_jitter, 0, of_results=True)),
    # One pair of runs can miss a rare tie, so there are up to three.
    *(Stage(f"jitter {n}", partial(_needs_jitter, n), partial(_jitter, n)) for n in (1, 2, 3)),
)
