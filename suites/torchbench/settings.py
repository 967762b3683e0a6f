"""Puts back what a checkout's code changes for the whole process."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch

ATTRIBUTES = (
    (torch, "manual_seed"),
    (torch.backends.cudnn, "enabled"),
    (torch.backends.cudnn, "benchmark"),
    (torch.backends.cudnn, "deterministic"),
    (torch.backends.cudnn, "allow_tf32"),
    (torch.backends.mkldnn, "enabled"),
    (torch.backends.quantized, "engine"),
)
ACCESSORS = (
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.is_grad_enabled, torch.set_grad_enabled),
    (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
)


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Torch's settings, those of its compilers, and the environment."""
    configs = [module for module in list(sys.modules.values()) if hasattr(type(module), "get_config_copy")]
    with contextlib.ExitStack() as undo:
        undo.enter_context(mock.patch.dict(os.environ))
        undo.callback(setattr, os, "environ", os.environ)
        # Even "cpu" would leave behind a mode through which every torch function then passes.
        undo.callback(torch.set_default_device, None)
        for config in configs:
            undo.callback(_restore_config, config, config.get_config_copy())
        for owner, name in ATTRIBUTES:
            undo.callback(setattr, owner, name, getattr(owner, name))
        for read, write in ACCESSORS:
            undo.callback(_restore_setting, read, write, read())
        yield


@contextlib.contextmanager
def importing_from(root: Path, package: str) -> Iterator[None]:
    """`package` stays imported. The others in `root`, such as `utils`, have their names only meanwhile."""
    borrowed = {file.parent.name for file in root.glob("*/__init__.py")} - {package}

    def evict() -> dict[str, Any]:
        names = [name for name in sys.modules if name.partition(".")[0] in borrowed]
        return {name: sys.modules.pop(name) for name in names}

    sys.dont_write_bytecode = True  # for good, because a model may import more of the checkout when called
    ours = evict()
    try:
        with mock.patch.multiple(sys, path=[str(root), *sys.path], argv=sys.argv[:1]):
            yield
    finally:
        evict()
        sys.modules.update(ours)


def _restore_config(config: Any, saved: dict[str, Any]) -> None:
    now = config.get_config_copy()
    config.load_config({key: value for key, value in saved.items() if now[key] != value})


def _restore_setting(read: Any, write: Any, saved: object) -> None:
    if read() != saved:  # setting one can change others, even to the value that it has
        write(saved)
