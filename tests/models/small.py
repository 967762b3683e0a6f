"""Models and backends for tests of the command line."""

import os
import subprocess
import time
from pathlib import Path

import torch
from torch import nn


def cnn():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3, groups=8),
        nn.GELU(),
        nn.Conv2d(8, 16, 3),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(64, 10),
    )
    for norm in (model[1], model[6]):
        norm.running_mean.normal_(0, 0.1)
    return model, (torch.randn(2, 3, 16, 16),)


def mlp():
    return nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 8)), (torch.randn(4, 32),)


def hungry():
    """Holds 40 MB for a moment."""
    return (lambda x: x.repeat(10_000, 1).sin_().sum(0)), (torch.randn(1, 1000),)


def broken_graph():
    def model(x):
        x = x.sin()
        torch._dynamo.graph_break()
        return x.cos()

    return model, (torch.randn(4, 8),)


def counts_calls():
    class Counting(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x.sin() * (1 + self.calls % 2)

    return Counting(), (torch.randn(4, 8),)


def unloadable():
    raise RuntimeError(f"no weights for {os.environ.get('HUB_TOKEN')}")


def returns_no_inputs():
    return nn.Linear(2, 2)


def wrong_shape():
    return nn.Linear(2, 2), (torch.randn(3, 5),)


def takes_a_second(gm, example_inputs):
    """A second of CPU here, and half a second in a child."""
    until = time.process_time() + 1
    while time.process_time() < until:
        pass
    subprocess.run(["python3", "-c", "import time\nwhile time.process_time() < 0.5: pass"], check=True)
    return gm.forward


def waits_for_a_file(gm, example_inputs):
    """Hangs, with a child, until the file named by GATE exists."""
    gate = Path(os.environ["GATE"])
    if not gate.exists():
        subprocess.Popen(["sleep", "600"])
        gate.with_suffix(".waiting").touch()
        time.sleep(600)
    return gm.forward


def goes_wrong_late(gm, example_inputs):
    calls = []

    def run(*args):
        calls.append(None)
        return tuple(out * (1.1 if len(calls) > 8 else 1) for out in gm(*args))

    return run


def logs_its_calls(gm, example_inputs):
    """Writes down when its graph runs. It waits for the case beside it to start compiling."""
    while not Path(os.environ["TICKS"], "compiling").exists():
        time.sleep(0.01)

    def run(*args):
        with Path(os.environ["TICKS"], "timed").open("a") as file:
            print(time.monotonic(), file=file)
        return gm(*args)

    return run


def ticks_while_compiling(gm, example_inputs):
    """The first time, takes 300 ticks of 10 ms and writes down when each was."""
    if not (log := Path(os.environ["TICKS"], "compiling")).exists():
        with log.open("w") as file:
            for _ in range(300):
                time.sleep(0.01)
                print(time.monotonic(), file=file)
    return gm.forward
