"""Keeps a checkout's code from installing, downloading, and writing into the checkout.

It stops what TorchBench's models do by habit. It is no defence against hostile code.
"""

import builtins
import contextlib
import importlib.util
import io
import os
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

import torch
from torchvision.models import WeightsEnum


@contextlib.contextmanager
def confined(root: Path, online: bool) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        if not online:
            stack.enter_context(_offline())
            stack.enter_context(_random_weights())
        stack.enter_context(_without_programs(root))
        stack.enter_context(_discarding_writes(root))
        yield


def _wrapped(owner: object, name: str, wrapper: Callable[..., Any]) -> contextlib.AbstractContextManager[Any]:
    """Calls of `owner.name` go to `wrapper`, with the original as a first argument."""
    original = getattr(owner, name)
    active = [wrapper]

    def call(*args: Any, **kwargs: Any) -> Any:
        # A module that is imported meanwhile may hold on to this function.
        return active[0](original, *args, **kwargs) if active else original(*args, **kwargs)

    stack = contextlib.ExitStack()
    stack.callback(active.clear)
    stack.enter_context(mock.patch.object(owner, name, call))
    return stack


@contextlib.contextmanager
def _offline() -> Iterator[None]:
    def refuse(original: object, host: object, *args: object, **kwargs: object) -> NoReturn:
        raise ConnectionError(f"did not connect to {host}")

    def connect(original: Callable[..., None], channel: socket.socket, address: object) -> None:
        (original if channel.family == socket.AF_UNIX else refuse)(channel, address)

    with (
        mock.patch.dict(os.environ, HF_HUB_OFFLINE="1"),  # so that it turns to its cache without retrying
        _wrapped(socket, "getaddrinfo", refuse),
        _wrapped(socket.socket, "connect", connect),
    ):
        yield


@contextlib.contextmanager
def _random_weights() -> Iterator[None]:
    """Asked for trained weights, torchvision and timm keep the initial ones."""
    absent: dict[str, torch.Tensor] = {}

    def load(
        original: Callable[..., Any], model: object, state_dict: object, *args: Any, **kwargs: Any
    ) -> Any:
        return None if state_dict is absent else original(model, state_dict, *args, **kwargs)

    def create(original: Callable[..., Any], name: str, pretrained: bool = False, **kwargs: Any) -> Any:
        return original(name, **kwargs)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(WeightsEnum, "get_state_dict", return_value=absent))
        stack.enter_context(_wrapped(torch.nn.Module, "load_state_dict", load))
        if importlib.util.find_spec("timm"):
            stack.enter_context(_wrapped(importlib.import_module("timm"), "create_model", create))
        yield


@contextlib.contextmanager
def _without_programs(root: Path) -> Iterator[None]:
    """Libraries may still start theirs: some probe the machine that way when they are imported."""

    def run(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
        if _is_inside(root, next(file for file in files if file not in (__file__, subprocess.__file__))):
            raise PermissionError(
                f"the checkout may not run programs, and tried {kwargs.get('args', args[-1])}"
            )
        return original(*args, **kwargs)

    with _wrapped(subprocess.Popen, "__init__", run), _wrapped(os, "system", run):
        yield


@contextlib.contextmanager
def _discarding_writes(root: Path) -> Iterator[None]:
    def open_file(original: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if set(mode) & set("wax+") and _is_inside(root, file):
            file, mode = os.devnull, mode.replace("x", "w")
        return original(file, mode, *args, **kwargs)

    def make_folder(original: Callable[..., None], path: Any, *args: Any, **kwargs: Any) -> None:
        if not _is_inside(root, path):
            original(path, *args, **kwargs)

    def save(original: Callable[..., None], obj: object, f: Any, *args: Any, **kwargs: Any) -> None:
        if not _is_inside(root, f):
            original(obj, f, *args, **kwargs)

    with (
        _wrapped(builtins, "open", open_file),
        _wrapped(io, "open", open_file),
        _wrapped(os, "mkdir", make_folder),
        _wrapped(torch, "save", save),
    ):
        yield


def _is_inside(root: Path, path: object) -> bool:
    return isinstance(path, str | bytes | os.PathLike) and Path(os.fsdecode(path)).resolve().is_relative_to(
        root
    )
