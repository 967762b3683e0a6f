"""What a report is about, whatever its format."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from compilebench.analysis.advice import Advice
from compilebench.analysis.failures import Failure, failures
from compilebench.analysis.findings import Finding, find
from compilebench.analysis.operators import offloading_nothing
from compilebench.runs.expected import Expected, keyed_like
from compilebench.runs.history import History
from compilebench.views.advice_text import advice_of
from compilebench.views.operator_table import OperatorTable
from compilebench.views.terminal import OFFLOADS_NOTHING
from compilebench.views.triage_findings import Triaged, triaged

MOST_LEADING_ADVICE = 3  # advice on more models than this follows the results, and is folded
COMMIT_DIGITS = 7


@dataclass(frozen=True)
class Contents:
    history: History
    title: str
    expected: Expected | None

    @cached_property
    def findings(self) -> list[Finding]:
        return find(self.expected, keyed_like(self.expected, self.history.newest)) if self.expected else []

    @cached_property
    def failures(self) -> list[Failure]:
        return failures(self.history, self.findings)

    @cached_property
    def triaged(self) -> dict[str, Triaged]:
        """By case id."""
        return triaged(self.history.newest)

    @cached_property
    def operators(self) -> OperatorTable:
        return OperatorTable.of([self.history.newest])

    @property
    def offloading_nothing(self) -> list[str]:
        run = self.history.newest
        backends = offloading_nothing(run.finished.values(), run.manifest.environment.debugging_backends)
        return [f"{backend}: {OFFLOADS_NOTHING}." for backend in backends]

    @cached_property
    def advice(self) -> list[Advice]:
        return advice_of(self.history.newest)

    @property
    def advice_leads(self) -> bool:
        return len(self.advice) <= MOST_LEADING_ADVICE

    @property
    def against_expected(self) -> str:
        """The failures that are new and known, and whatever else `check` would call a difference."""
        known = sum(failure.is_known for failure in self.failures)
        new = len(self.failures) - known
        listed = {
            failure.finding.key for failure in self.failures if failure.finding and not failure.is_known
        }
        others = Counter(
            each.match for each in self.findings if each.match.is_change and each.key not in listed
        )
        tally = f"{new} new {'failure' if new == 1 else 'failures'}, {known} known"
        return "; ".join([tally, *(f"{match}: {count}" for match, count in others.items())])

    def standing(self, failure: Failure) -> str:
        """What the expected file says of it."""
        if not failure.finding:
            return ""
        if not (wanted := failure.finding.expected):
            return "The expected file does not list it."
        note = wanted.cells.get("note", "")
        return f"Expected: {wanted.status}{note and f' ({note})'}."

    def since(self, failure: Failure) -> str:
        """Nothing, if there is only one run."""
        if len(self.history.nights) == 1:
            return ""
        passed = failure.last_passed
        before = (
            "It has passed in none of these runs" if passed is None else f"Last passed {self._run(passed)}"
        )
        return f"Failing since {self._run(failure.first_failed)}. {before}."

    def _run(self, index: int) -> str:
        night = self.history.nights[index]
        environment = night.manifest.environment
        version, commit = environment.torch_version, environment.torch_commit[:COMMIT_DIGITS]
        return f"{night.label} (torch {version}{'' if commit in version else f', {commit}'})"
