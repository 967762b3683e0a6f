"""For each operator, the cases that execute it and the models that it keeps from passing."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from compilebench.records.failures import TRIAGED
from compilebench.records.result import Result, Status

GRADIENTS = ("gradient", "stepped")  # roles of a mismatch
LEAST_OFFLOADED = 0.01  # dropping an unused operator saves about this much, and is no offloading


@dataclass
class OperatorRow:
    name: str
    dtypes: set[str] = field(default_factory=set)
    passed: int = 0
    failed: int = 0
    is_at_fault: bool = False  # by triage, or by a failing case that has no other suspect
    blocks: list[str] = field(default_factory=list)  # models

    @property
    def cases(self) -> int:
        return self.passed + self.failed


def operator_rows(results: Iterable[Result], triaged: Mapping[str, Collection[str]]) -> list[OperatorRow]:
    """What to fix first comes first. `triaged` has the operators that triage named, by case id."""
    # A case that failed before it was compiled, or was inconclusive, says nothing about its operators.
    judged = [each for each in results if each.operators and (each or _is_compilers_failure(each))]
    rows: dict[str, OperatorRow] = {}
    for result in judged:
        assert result.operators
        for name in result.operators.names:
            row = rows.setdefault(name, OperatorRow(name))
            row.dtypes.update(result.operators.forward.get(name, ()), result.operators.backward.get(name, ()))
            row.passed, row.failed = row.passed + bool(result), row.failed + (not result)
    for result, names in _at_fault(judged, triaged):
        for row in (rows[name] for name in names if name in rows):
            row.is_at_fault = True
            row.blocks += [result.case.name] * (not result.is_operator and result.case.name not in row.blocks)
    return sorted(rows.values(), key=_urgency)


def suspects(result: Result) -> set[str]:
    """The operators that compute something in the pass that went wrong."""
    if not (operators := result.operators):
        return set()
    views = set(operators.views)
    forward, backward = operators.forward.keys() - views, operators.backward.keys() - views
    if not result.wrong:
        return forward | backward or operators.names
    return (backward if result.wrong.role in GRADIENTS else forward) or forward or operators.names


def core_share(rows: list[OperatorRow], core: Collection[str]) -> str:
    covered = len({row.name for row in rows}.intersection(core))
    share = f", and {covered} of the {len(core)} in core ATen ({covered / len(core):.0%})" if core else ""
    return f"The cases executed {len(rows)} operators{share}."


def offloading_nothing(results: Iterable[Result], debugging: Collection[str]) -> list[str]:
    """The backends that left every model to eager's kernels. Any backend may do so with one operator."""
    measured = defaultdict(list)
    for result in results:
        if result.offloaded is not None and result.case.backend not in debugging:
            measured[result.case.backend].append(result.offloaded)
    return [backend for backend, shares in measured.items() if max(shares) < LEAST_OFFLOADED]


def _is_compilers_failure(result: Result) -> bool:
    return result.status is Status.NOT_COMPILED or result.status in TRIAGED


def _at_fault(
    results: list[Result], triaged: Mapping[str, Collection[str]]
) -> list[tuple[Result, Collection[str]]]:
    """Each failure with the operators to blame. Only cases of one configuration bear on each other."""
    cleared: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    for result in filter(None, results):
        cleared[_configuration(result)] |= result.operators.names if result.operators else set()
    failed = [result for result in results if not result]
    own = {
        each.case.id: triaged.get(each.case.id) or _only_suspect(each, cleared[_configuration(each)])
        for each in failed
    }
    # A model gives an operator no error input, and Dynamo runs one eagerly if it cannot trace it.
    blocking: defaultdict[tuple[object, ...], set[str]] = defaultdict(set)
    for each in failed:
        if each.is_operator and each.status in TRIAGED and not (each.wrong and each.wrong.error_input):
            blocking[_configuration(each), each.status].update(own[each.case.id])

    def blamed(result: Result) -> Collection[str]:
        assert result.operators
        inferred = blocking[_configuration(result), result.status] & result.operators.names
        return own[result.case.id] or (() if result.is_operator else inferred)

    return [(result, blamed(result)) for result in failed]


def _configuration(result: Result) -> tuple[str, ...]:
    """With the dtype that ran, which the id of a user's model leaves as native."""
    return result.case.model_copy(update={"dtype": result.dtype or result.case.dtype}).configuration


def _only_suspect(result: Result, cleared: set[str]) -> set[str]:
    """An operator's case may execute a few others, of which those that pass elsewhere are ruled out."""
    names = suspects(result)
    if len(names) > 1 and result.is_operator:
        names -= cleared
    return names if len(names) == 1 else set()


def _urgency(row: OperatorRow) -> tuple[object, ...]:
    """Without a proven fault, an operator is suspect if it is in many failures and in few passes."""
    return -len(row.blocks), not row.is_at_fault, -row.failed / math.sqrt(row.cases), -row.cases, row.name
