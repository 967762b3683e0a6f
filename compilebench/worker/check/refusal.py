"""A call that eager refuses must not be accepted once the model is compiled."""

import contextlib

from compilebench.records.result import Mismatch
from compilebench.worker.check.finding import FaultError
from compilebench.worker.check.first_run import RefusedCallError
from compilebench.worker.check.runner import CallError, RunOptions
from compilebench.worker.check.trace import EagerRun
from compilebench.worker.compile.compilation import Compilation


def accepted_calls(refusal: RefusedCallError) -> EagerRun:
    return refusal.runner.record_eager(RunOptions(calls=refusal.index))


def require_refusal(refusal: RefusedCallError, compilation: Compilation) -> None:
    with contextlib.suppress(CallError):
        refusal.runner.run(None, RunOptions(calls=refusal.index + 1), compilation, contextlib.nullcontext)
        reason = f"call {refusal.index + 1}: it returns a result, where eager raises {refusal}"
        mismatch = Mismatch(role="exception", name="the outcome", call=refusal.index, test="form")
        raise FaultError(reason, "refused call", mismatch)
