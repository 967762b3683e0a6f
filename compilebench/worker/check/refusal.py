"""A call that eager refuses must not be accepted once the model is compiled."""

import contextlib
from dataclasses import replace

from compilebench.records.result import Mismatch
from compilebench.worker.check.finding import FaultError
from compilebench.worker.check.first_run import RefusedCallError
from compilebench.worker.check.runner import CallError, Runner, RunOptions
from compilebench.worker.check.trace import EagerRun
from compilebench.worker.compile.compilation import Compilation


def accepted_calls(refusal: RefusedCallError) -> EagerRun:
    return refusal.runner.record_eager(RunOptions(calls=refusal.index))


def require_refusal(refusal: RefusedCallError, compilation: Compilation, error_input: int = 0) -> None:
    """`error_input` is the call's number, if it is one of a workload's `refusals`."""
    with contextlib.suppress(CallError):
        refusal.runner.run(None, RunOptions(calls=refusal.index + 1), compilation, contextlib.nullcontext)
        call = f"error input {error_input}" if error_input else f"call {refusal.index + 1}"
        mismatch = Mismatch(
            role="exception", name="the outcome", call=refusal.index, test="form", error_input=error_input
        )
        raise FaultError(
            f"{call}: it returns a result, where eager raises {refusal}", "refused call", mismatch
        )


def check_error_inputs(first: Runner, compilation: Compilation) -> int:
    """Returns how many of them eager refuses. Raises if the compiled model accepts one of those."""
    count = 0
    for number, workload in enumerate(first.given.refusals, 1):
        runner = Runner(first.case.static, replace(workload, varied=True, is_as_called=True))
        try:
            runner.record_eager()
        except CallError as error:
            count += 1
            compilation.forget()
            require_refusal(RefusedCallError(error, runner), compilation, number)
    return count
