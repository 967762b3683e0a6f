"""Torch's OpInfo table, imported so that it changes nothing else in the process."""

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any
from unittest import mock

import torch

MODULE = "torch.testing._internal.common_methods_invocations"


@functools.cache
def operators() -> Mapping[str, Any]:
    """By name, with the variant after a dot."""
    with mock.patch.object(torch.backends, "disable_global_flags"):  # or no case could switch TF32
        module: Any = importlib.import_module(MODULE)
    # It seeds each call of a random operator, which Dynamo cannot trace. The check does its own seeding.
    module.wrapper_set_seed = _called
    return {operator.full_name: operator for operator in module.op_db}


def _called(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


# Here every worker inherits the table. But importing it initialises a GPU, which no fork would survive.
if not torch.cuda.is_available():
    operators()
