"""Models and backends that leak, litter and depend on their cache."""

import errno
import json
import os
import subprocess
import time
from pathlib import Path

import torch


def plain():
    return torch.nn.Tanh(), (torch.randn(4, 4),)


def _start_daemon(name):
    """Its parent ends at once, and it has a session of its own."""
    subprocess.run(["sh", "-c", f"setsid sleep 300 & echo $! > {name}.pid"], check=True)


def crashes_and_leaves_a_daemon():
    _start_daemon("crashed")
    os.abort()


def tells_secrets_and_waits():
    _start_daemon("waiting")
    key = os.environ["DEPLOY_KEY"]
    print("token", os.environ["HUB_TOKEN"], key, repr(key), json.dumps(key), "told", flush=True)
    time.sleep(300)


def has_a_secret_key():
    def model(x):
        with torch.profiler.record_function(token):
            return {token: x.sin()}

    token = os.environ["HUB_TOKEN"]
    return model, (torch.randn(4, 4),)


def needs_space():
    if Path("full").exists():
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
    return plain()


def doubles(graph, inputs):
    return lambda *args: [output * 2 for output in graph(*args)]


def trusts_its_cache(graph, inputs):
    file = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "factor")
    if not file.exists():
        file.write_text("1")
    factor = int(file.read_text())
    return lambda *args: [output * factor for output in graph(*args)]
