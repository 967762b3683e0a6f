"""Gathers the evidence for a verdict, and no more of it than the verdict needs."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import torch
from torch import nn

from compilebench.records.result import Mismatch, Status
from compilebench.text import describe
from compilebench.worker.check.arithmetic import HALF, Jitter
from compilebench.worker.check.calls import RESCALED_DATA, WITHOUT_DYNAMO
from compilebench.worker.check.fingerprint import digest
from compilebench.worker.check.runner import CallError, Context, Lanes, Trace
from compilebench.worker.check.sensitivity import Power, assess
from compilebench.worker.check.tolerances import Baseline, Difference, Judgement
from compilebench.worker.devices import is_out_of_memory, tf32_operators
from compilebench.worker.internals import needs_dynamo
from compilebench.worker.shared_files import SharedFiles
from compilebench.worker.state.inputs import has_data
from compilebench.worker.state.snapshot import Role
from compilebench.worker.state.walk import walk

JITTER_ROUNDS = 3  # before a difference is called a fault
SUSPICIOUS_ULPS = 1e4  # a check this blunt suggests that eager is not deterministic
# Within both of these, the later calls' references could not turn a pass into anything else.
PLAIN_ULPS = 1e3
PLAIN_RATIO = 3
# Where these tip, gradients are noisy by chance, and one call says little of the next.
KINKED = (nn.ReLU, nn.LeakyReLU, nn.PReLU, nn.Hardtanh, nn.Hardswish, nn.Hardsigmoid, nn.MaxPool2d)
SLACK = 1.25  # on the memory that a wider run takes, for the comparison

T = TypeVar("T")
# Whether these bytes can be had, plus this multiple of the rest used so far.
Fits = Callable[[int, float], bool]


@dataclass(frozen=True)
class Verdict:
    status: Status
    reason: str
    error_ratio: float
    sensitivity: float | None
    notes: tuple[str, ...]
    wrong: Mismatch | None


class Checker:
    def __init__(self, lanes_without: Callable[[frozenset[str]], Lanes], shared: SharedFiles) -> None:
        """Runs eager. Raises `CallError` if it fails on the user's own calls."""
        self._notes: list[str] = []
        refused: frozenset[str] = frozenset()
        while True:
            self.lanes = lanes_without(refused)
            try:
                self._eager = self.lanes.eager()
                break
            except CallError as error:
                addition = self.lanes.script.origins[error.index]
                if WITHOUT_DYNAMO not in refused and needs_dynamo(error.cause):
                    addition = WITHOUT_DYNAMO
                if addition is None or is_out_of_memory(error.cause):
                    raise
                refused |= {addition}
                self._notes.append(f"not checked on {addition}: eager raised {error}")
        self._has_data = has_data(self.lanes.workload.calls[0])
        self._rounds = 0
        self._reran = False
        self._shared = shared
        self._tf32 = tf32_operators(self.lanes.case.device) if self.lanes.precision == torch.float32 else ()
        self.reference = "eager"

    def establish(self, fits: Fits, watch: Context = nullcontext) -> None:
        """Find out what is right. If the first call is run alone, `watch` is around its forward pass.

        A catalog model's calls are draws from one distribution. So the first call's reference shows how noisy
        all of them are, and the others need theirs only if compiled is not plainly as good as eager.
        """
        self._fits = fits
        if self._first_call_may_do() and not self._try_reference(torch.float64, 1, watch):
            self.reference = "float64"
            ulps = SUSPICIOUS_ULPS if self.lanes.case.training else PLAIN_ULPS
            if not self._power().blind_because and not self._is_blunt(ulps):
                return
        self._establish_fully()

    def _first_call_may_do(self) -> bool:
        case, workload = self.lanes.case, self.lanes.workload
        if case.training and (case.ddp or any(isinstance(item, KINKED) for _, item in walk(workload.model))):
            return False
        is_uniform = workload.varied and len(workload.calls) > 1 and not case.varies_shapes
        return is_uniform and self.lanes.precision == torch.float32

    def _establish_fully(self) -> None:
        precision, self.reference = self.lanes.precision, "eager"
        why_not = ""
        for wide in (
            () if precision == torch.float64 else (torch.float64, torch.float32)[: 1 + (precision in HALF)]
        ):
            if not (why := self._try_reference(wide)):
                self.reference = str(wide).removeprefix("torch.")
                break
            why_not = why_not or why
        else:
            self.baseline = Baseline(self._eager, self.lanes.changed(self._eager), None, precision)
        if why_not:
            self._notes.append(f"the reference is {self.reference}, because float64 {why_not}")
        if self.reference == "eager" or self.lanes.case.training:
            self._jitter()
        if self.reference == "eager" or (not self.lanes.case.training and self._is_blunt(SUSPICIOUS_ULPS)):
            self._rerun()

    def verdict(self, trace: Trace, call_name: str | None = None) -> Verdict:
        judgement = self.baseline.judge(trace)
        if self.baseline.is_partial and (judgement.differences or judgement.error_ratio > PLAIN_RATIO):
            self._establish_fully()
            judgement = self.baseline.judge(trace)
        while judgement.differences and self._look_closer(judgement):
            judgement = self.baseline.judge(trace)
        power = self._power()

        def explain(difference: Difference) -> str:
            return f"{call_name or f'call {difference.call + 1}'}, {difference.key.name}: {difference.what}"

        unjudged_outputs = [item for item in judgement.unjudged if item.key.role is Role.OUTPUT]
        if judgement.differences:
            status, reason = Status.FAIL_ACCURACY, explain(judgement.differences[0])
        elif unjudged_outputs:
            status, reason = (
                Status.INCONCLUSIVE,
                f"{explain(unjudged_outputs[0])}, but eager itself varies there",
            )
        elif power.blind_because:
            status, reason = Status.INCONCLUSIVE, power.blind_because
        else:
            status, reason = Status.PASS, ""
        lists = {
            "strides differ from eager's": judgement.strides,
            "differs only at ties": judgement.ties,
            "not compared, because eager itself varies": {item.key.name for item in judgement.unjudged},
            "too noisy in eager to check": set(power.noisy),
            "only the type could be compared": {
                key.name for key, seen in self._eager[0].items() if key.role is Role.OUTPUT and seen.opaque
            },
        }
        notes = (*self._notes, *(f"{what}: {_some(names)}" for what, names in lists.items() if names))
        wrong = judgement.differences[0].summary(self.baseline.limit) if judgement.differences else None
        return Verdict(status, reason, judgement.error_ratio, power.sensitivity, notes, wrong)

    def _try_reference(
        self, wide: torch.dtype, calls: int | None = None, watch: Context = nullcontext
    ) -> str:
        """Returns why this dtype cannot serve, or nothing if it now does."""
        weights, growth = self.lanes.weight_bytes, SLACK * wide.itemsize / self.lanes.dtype.itemsize
        lean = not self._fits(weights, growth)
        if lean and (self.lanes.case.training or not self._fits(2 * weights, growth)):
            return "does not fit in memory"
        try:
            reference = self.once(
                f"{wide} {calls} {lean}", lambda: self.lanes.wider(wide, self._eager, calls, lean, watch)
            )
        except CallError as error:
            return f"raised {error}"
        except TypeError as error:  # the device has no such dtype
            return f"raised {describe(error)}"
        self.baseline = Baseline(
            self._eager, self.lanes.changed(self._eager), reference, self.lanes.precision
        )
        return "gives quite another result than eager" if self._power().noisy_outputs else ""

    def _look_closer(self, judgement: Judgement) -> bool:
        """Learn more about eager's noise, if that could still explain a difference."""
        if not self._reran:
            self._rerun()
            return True
        if self._tf32:  # which eager's kernels may have declined to use, where the compiler's did
            self.baseline.allow(self.lanes.in_tf32(self._tf32, self._eager))
            self._notes.append(f"TF32 is switched on for {' and '.join(self._tf32)}, and counts as noise")
            self._tf32 = ()
            return True
        explicable = all(item.key.role not in (Role.ALIAS, Role.EARLIER) for item in judgement.differences)
        # A round of jitter can miss a rare tipped value, but hardly one on every call.
        persistent = len({item.call for item in judgement.differences if item.ratio != math.inf}) == len(
            self._eager
        )
        return explicable and self._rounds < (1 if persistent else JITTER_ROUNDS) and self._jitter()

    def _rerun(self) -> None:
        self._reran = True
        if self.baseline.allow_rerun(self.lanes.eager()):
            self._notes.append("eager is not deterministic, and its variation counts as noise")

    def _jitter(self) -> bool:
        self._rounds += 1
        seed = self.lanes.case.seed + self._rounds
        try:
            up, down = (
                self.once(
                    f"jitter {seed} {sign} {self.reference}",
                    partial(self.lanes.jittered, Jitter(seed, sign, self.reference == "eager"), self._eager),
                )
                for sign in (1, -1)
            )
        except CallError as error:
            self._rounds = JITTER_ROUNDS
            self._notes.append(f"ties could not be told from faults: jitter raised {error}")
            return False
        self.baseline.allow_jitter(up, down)
        return True

    def once(self, name: str, run: Callable[[], T]) -> T:
        """What another case or sweep found serves only if its eager run gave the very same values."""
        return self._shared.once(f"{name} {self._eager_digest}", run) if self._shared else run()

    @cached_property
    def _eager_digest(self) -> str:
        return digest(self._eager, self.lanes.changed(self._eager))

    def _is_blunt(self, ulps: float) -> bool:
        return (self._power().sensitivity or 0) > ulps * torch.finfo(self.lanes.precision).eps

    def _power(self) -> Power:
        return assess(self.baseline, self._has_data, RESCALED_DATA not in self.lanes.refused)


def _some(names: set[str]) -> str:
    shown = sorted(names)[:3]
    return ", ".join(shown) + (f" and {len(names) - len(shown)} more" if len(names) > len(shown) else "")
