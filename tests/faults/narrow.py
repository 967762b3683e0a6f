"""Faults that lie in one place, for triage and DDP to find, and models that hide them."""

import os
import signal
from pathlib import Path

import torch
from torch import nn


def _on_operator(gm, name, call):
    for node in gm.graph.nodes:
        if getattr(node.target, "__name__", node.target) == name and not os.environ.get("FAULT_IS_FIXED"):
            return call(node)
    return gm.forward


def crashes_on_erf(gm, example_inputs):
    return _on_operator(gm, "erf", lambda node: os.kill(os.getpid(), signal.SIGSEGV))


def raises_on_erf(gm, example_inputs):
    def refuse(node):
        raise NotImplementedError(f"no kernel for erf among {len(gm.graph.nodes)} nodes")

    return _on_operator(gm, "erf", refuse)


def tanh_for_erf(gm, example_inputs):
    def swap(node):
        node.target = torch.tanh
        gm.recompile()
        return gm.forward

    return _on_operator(gm, "erf", swap)


def wrong_once(gm, example_inputs):
    """In the first process only."""
    mark = Path("was-wrong")
    if mark.exists():
        return gm.forward
    mark.touch()
    return tanh_for_erf(gm, example_inputs)


def halves_gradients_on_rank_1(gm, example_inputs):
    share = 0.5 if torch.distributed.get_rank() == 1 else 1.0
    return lambda *args: [out * share + (out * (1 - share)).detach() for out in gm(*args)]


def kills_rank_1(gm, example_inputs):
    if torch.distributed.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return gm.forward


class Gate(nn.Module):
    def forward(self, features):
        squashed = torch.erf(features * 2)
        return squashed + features


class Gated(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.stem = nn.Linear(8, width)
        self.block = nn.Sequential(nn.Linear(width, width), Gate())
        self.head = nn.Linear(width, 4)

    def forward(self, features):
        return self.head(self.block(self.stem(features).tanh()))


def gated(width=16):
    return Gated(width), (torch.randn(6, 8),)


def wider_gated():
    return gated(32)


def breaks_and_recompiles():
    def model(features, steps):
        features = features.sin()
        print("half way")
        return features * len(steps)

    return model, (torch.randn(4), [1]), (torch.randn(4), [1, 2])


def stale_from_the_fourth_call(gm, example_inputs):
    results = []

    def run(*args):
        results.append(gm(*args))
        return results[:3][-1]

    return run


OFFSET = torch.randn(8)


def closure():
    layers = [nn.Linear(8, 8)]
    return (lambda features, *, scale: {"scaled": layers[0](features + OFFSET) * scale}), {
        "features": torch.randn(3, 8),
        "scale": 2,
    }
