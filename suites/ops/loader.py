"""Builds OPERATOR:SHAPE for any shape, and the overhead cases."""

import re
from dataclasses import replace

from compilebench.catalog.api import Case, Entry, UserError, Workload
from compilebench_suites.network import refuse_pretrained
from compilebench_suites.ops.operators import OPERATORS, Shape
from compilebench_suites.ops.overhead import CALLS


def names() -> list[str]:
    return []  # the catalog has every operator, and so serves for suggestions


def knows(name: str) -> bool:
    return name.partition(":")[0] in OPERATORS and bool(_shape(name))


def load(case: Case, entry: Entry) -> Workload:
    refuse_pretrained(case.pretrained)
    if call := entry.args.get("call"):
        return replace(Workload.drawn(*CALLS[call], batch_size=1), is_overhead=True)
    operator, (first, *others) = OPERATORS[case.name.partition(":")[0]], _shape(case.name)
    shape = case.batch_size or first, *others
    return Workload.drawn(operator.make(shape), lambda: operator.draw(shape), shape[0])


def _shape(name: str) -> Shape:
    operator, _, text = name.partition(":")
    layout = OPERATORS[operator].layout
    if not re.fullmatch("x".join([r"[1-9]\d{0,8}"] * len(layout.split("x"))), text):
        raise UserError(f"{name!r} needs a shape of positive sizes. Write {operator}:{layout}.")
    return tuple(map(int, text.split("x")))
