"""`compilebench.check`: the same check as a sweep's, in the caller's own process."""

import contextlib
import copy
import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from compilebench.errors import UserError
from compilebench.records.case import USER_SUITE, Case, Dtype, OperandPrecision
from compilebench.records.result import Result
from compilebench.worker import internals, self_test
from compilebench.worker.compile import backends
from compilebench.worker.context import WorkerContext
from compilebench.worker.devices import seed_everything
from compilebench.worker.internals import dynamo
from compilebench.worker.measuring import MeasureOptions
from compilebench.worker.pipeline import run_case
from compilebench.worker.state.walk import tensors_in
from compilebench.worker.state.workload import Workload


def check(
    model: Callable[..., Any],
    inputs: object = None,
    *later_inputs: object,
    backend: backends.Backend | None = None,
    training: bool = False,
    dtype: Dtype = "native",
    dynamic: bool = False,
    seed: int = 0,
    operand_precision: OperandPrecision | None = None,
    constant_weights: bool = False,
    edge_cases: bool = False,
) -> Result:
    """Compile `model` and say whether it behaves as it does eagerly.

    `inputs` and each of `later_inputs` are one call's arguments, as a tuple or a dict. Without
    `inputs`, `model` is a function of no arguments that returns `(model, inputs, *later_inputs)`.

    Without `backend` it is Inductor, but a model that arrives compiled is checked as it was written.

    The model, the inputs, torch's settings and the random generators are left as they were.
    Dynamo's in-memory cache is reset, so anything compiled earlier compiles again on its next call.
    """
    as_written, backend = backend is None, "inductor" if backend is None else backend
    with _settings_kept():
        try:
            context = WorkerContext(self_test.lacking_names(with_inductor=False))
            resolved = backends.resolve(backend) if isinstance(backend, str) else backend
            given = None if inputs is None else Workload.given(model, (inputs, *later_inputs))
            build = _builder(model, given, seed)
            workload = given or build()
        except UserError as error:
            raise ValueError(str(error)) from error.__cause__
        devices = {str(tensor.device) for tensor in tensors_in((workload.model, workload.calls))} - {"cpu"}
        case = Case(
            suite=USER_SUITE,
            name=getattr(model, "__name__", type(model).__name__),
            backend=backend
            if isinstance(backend, str)
            else getattr(backend, "__name__", type(backend).__name__),
            as_written=as_written,
            mode="training" if training else "inference",
            dtype=dtype,
            device=min(devices, default="cpu"),
            dynamic=dynamic,
            threads=torch.get_num_threads(),
            seed=seed,
            operand_precision=operand_precision or "",
            constant_weights=constant_weights,
            edge_cases=edge_cases,
        )
        return run_case(case, build, resolved, MeasureOptions(operators=True), context, workload)


def _builder(model: Any, given: Workload | None, seed: int) -> Callable[[], Workload]:
    def build() -> Workload:
        seed_everything(seed)
        return Workload.built_by(model)

    def duplicate(workload: Workload) -> Workload:
        try:
            return copy.deepcopy(workload)
        except Exception as error:
            raise UserError(
                f"the model can be neither rewound nor copied ({error}). Pass a function that builds it."
            ) from error

    if given is None and isinstance(model, torch.nn.Module):
        raise UserError("give the model's inputs, or pass a function that returns (model, inputs)")
    return build if given is None else functools.partial(duplicate, given)


@contextlib.contextmanager
def _settings_kept() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with (
            torch.random.fork_rng(range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()),
            internals.distribution_validation_kept(),
            torch.inference_mode(False),
        ):
            yield
    finally:
        dynamo.reset()
        random.setstate(python_state)
        np.random.set_state(numpy_state)
