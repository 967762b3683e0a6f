"""Runs a workload's forward passes once more, to see what happens inside them."""

import contextlib
from collections.abc import Callable
from typing import Any

from compilebench.records.case import Case
from compilebench.worker.check.calls import Addition, autocasting
from compilebench.worker.check.runner import Runner
from compilebench.worker.state.tensors import Copier
from compilebench.worker.state.workload import Workload


def replay(workload: Workload, case: Case, run: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """`run` is given the model, and returns what to call. A part adds other shapes for itself."""
    runner = Runner(case.static, workload, refused=frozenset({Addition.INPUT_GRADIENTS}))
    with runner.open(Copier(), compiled=False) as opened, autocasting(runner.case):
        function = run(opened.model)
        for call in opened.calls:
            with contextlib.suppress(Exception):  # eager may refuse a call that was added
                function(*call.args, **call.kwargs)
