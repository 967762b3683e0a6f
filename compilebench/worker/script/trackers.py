"""Keeps a script from reporting to an experiment tracker, or from uploading in any other way over HTTP."""

import contextlib
import functools
import http.client
import importlib
import io
import itertools
import os
import re
import socket
import ssl
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

WRITING = ("POST", "PUT", "PATCH", "DELETE")
# The Hugging Face hub takes a POST to describe its files.
WRITING_REQUEST = re.compile(rf"({'|'.join(WRITING)}) (?!\S*/paths-info/)(/|http)".encode())
LONGEST_REQUEST_LINE = 512
SENDERS = (*itertools.product((socket.socket, ssl.SSLSocket), ("send", "sendall")), (ssl.SSLObject, "write"))
EMPTY_ANSWER = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}"
)
SWITCHED_OFF = (
    ("WANDB_MODE", "disabled"),
    ("SWANLAB_MODE", "disabled"),
    ("NEPTUNE_MODE", "debug"),
    ("CLEARML_OFFLINE_MODE", "1"),
    ("COMET_START_ONLINE", "0"),
    ("HF_HUB_DISABLE_TELEMETRY", "1"),
)


def hold_back(scratch: Path) -> None:
    """For the rest of the process. Downloads still work."""
    os.environ.update(SWITCHED_OFF, MLFLOW_TRACKING_URI=f"sqlite:///{scratch}/mlflow.db")
    put_request = http.client.HTTPConnection.putrequest

    def unless_writing(connection: Any, method: str, *args: Any, **kwargs: Any) -> None:
        if method.upper() in WRITING:
            print(f"[compilebench] held back a {method} request to {connection.host}", file=sys.stderr)
            connection.close()
            connection.sock = _Nowhere()
        put_request(connection, method, *args, **kwargs)

    http.client.HTTPConnection.putrequest = unless_writing  # type: ignore[method-assign,assignment]
    for kind, name in SENDERS:  # for the clients that do not build on http.client
        setattr(kind, name, _refusing(getattr(kind, name)))
    with contextlib.suppress(ImportError):  # its argument would win over its variable
        wandb: Any = importlib.import_module("wandb")
        initialise = wandb.init
        wandb.init = functools.wraps(initialise)(lambda *a, **k: initialise(*a, **k | {"mode": "disabled"}))


def _refusing(send: Callable[..., Any]) -> Callable[..., Any]:
    def refuse_writes(channel: Any, data: Any, *args: Any) -> Any:
        is_local = getattr(channel, "family", None) == socket.AF_UNIX
        start = (
            bytes(data[:LONGEST_REQUEST_LINE]) if isinstance(data, bytes | bytearray | memoryview) else b""
        )
        if not is_local and (request := WRITING_REQUEST.match(start)):
            # After an OSError, some clients would wait for an answer.
            raise RuntimeError(f"compilebench lets no script send a {request[1].decode()} request")
        return send(channel, data, *args)

    return refuse_writes


class _Nowhere:
    """A socket that drops a request, and answers that all went well."""

    def makefile(self, *_: object) -> io.BytesIO:
        return io.BytesIO(EMPTY_ANSWER)

    def __getattr__(self, _: str) -> Callable[..., None]:
        return lambda *_: None
