"""From a compiled run and the tolerances to a verdict. Nothing here runs a model."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from compilebench.records.result import Mismatch, Status
from compilebench.worker.check.difference import Difference, Significance, difference
from compilebench.worker.check.sensitivity import Sensitivity, sensitivity
from compilebench.worker.check.tolerances import Tolerances
from compilebench.worker.check.trace import EagerRun, Trace
from compilebench.worker.state.snapshot import Role


@dataclass(frozen=True, eq=False)
class Verdict:
    eager: EagerRun
    tolerances: Tolerances
    differences: tuple[Difference, ...]  # the one most worth reporting first
    other_strides: frozenset[str]  # the names of outputs
    overall_sensitivity: Sensitivity | None = None  # where other runs than these have a say in it

    def having(self, significance: Significance) -> list[Difference]:
        return [each for each in self.differences if each.significance is significance]

    @cached_property
    def wrong(self) -> list[Difference]:
        return self.having(Significance.WRONG)

    @cached_property
    def sensitivity(self) -> Sensitivity:
        return self.overall_sensitivity or sensitivity(self.eager, self.tolerances)

    @property
    def error_ratio(self) -> float:
        return max((each.ratio or 0.0 for each in self.differences), default=0.0)

    @property
    def status(self) -> Status:
        return Status.FAIL_ACCURACY if self.wrong else Status.INCONCLUSIVE if self.reason() else Status.PASS

    @property
    def mismatch(self) -> Mismatch | None:
        limit = self.tolerances.policy.limit_for(self.eager.precision)
        return self.wrong[0].mismatch(limit) if self.wrong else None

    def reason(self, call_name: str = "") -> str:
        """Why it is not a pass. `call_name` stands in for the number of the call."""
        unknown = [each for each in self.having(Significance.UNKNOWN) if each.key.role is Role.OUTPUT]
        for first in self.wrong or unknown:
            text = f"{call_name or f'call {first.call + 1}'}, {first.key.name}: {first.text}"
            return text if self.wrong else f"{text}, but eager itself varies there"
        return self.sensitivity.why_inconclusive

    def notes(self) -> list[str]:
        first_call = self.eager.trace[0].items()
        names: dict[str, Collection[str]] = {
            "strides differ from eager's": self.other_strides,
            "differs only at ties": {each.key.name for each in self.having(Significance.TIE)},
            "not compared, because eager itself varies": {
                each.key.name for each in self.having(Significance.UNKNOWN)
            },
            "too noisy in eager to check": self.sensitivity.noisy,
            "only the type could be compared": {
                key.name for key, snapshot in first_call if key.role is Role.OUTPUT and snapshot.opaque
            },
        }
        return [f"{what}: {first_few(found)}" for what, found in names.items() if found]


def judge(compiled: Trace, eager: EagerRun, tolerances: Tolerances) -> Verdict:
    differences, other_strides = [], set()
    for call, (ours, theirs) in enumerate(zip(compiled, eager.trace, strict=False)):
        # A compiled run leaves out earlier outputs where CUDA graphs may overwrite them.
        for key in ours.keys() | {key for key in theirs if key.role is not Role.EARLIER}:
            if found := difference(ours.get(key), (call, key), eager, tolerances):
                differences.append(found)
        for key in (key for key in ours.keys() & theirs.keys() if key.role is Role.OUTPUT):
            if ours[key].form == theirs[key].form and ours[key].stride != theirs[key].stride:
                other_strides.add(key.name)
    differences.sort(key=lambda d: (d.call, d.key.role, -(d.ratio or math.inf), len(d.key.name), d.key))
    return Verdict(eager, tolerances, tuple(differences), frozenset(other_strides))


def first_few(names: Collection[str]) -> str:
    shown = sorted(names)[:3]
    return ", ".join(shown) + (f" and {len(names) - len(shown)} more" if len(names) > len(shown) else "")
