"""Applies a transform of torch.func to a small model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any

import torch
from torch import func, nn

from compilebench.catalog.api import Case, Entry, Workload
from compilebench_suites.func.nets import NETS
from compilebench_suites.network import refuse_pretrained, workload_of

Weights = dict[str, torch.Tensor]
Forward = Callable[[Weights, torch.Tensor], torch.Tensor]


class Transformed(nn.Module):
    def __init__(self, net: nn.Module, transform: Callable[..., Any]) -> None:
        super().__init__()
        self.net = net
        self.transform = transform

    def forward(self, data: torch.Tensor) -> Any:
        return self.transform(
            partial(func.functional_call, self.net), dict(self.net.named_parameters()), data
        )


def _loss(forward: Forward, weights: Weights, data: torch.Tensor) -> torch.Tensor:
    return forward(weights, data).tanh().square().sum()


def _direction(weights: Weights) -> Weights:
    return {name: (7 * weight).cos() for name, weight in weights.items()}


# Over the weights.


def grad(forward: Forward, weights: Weights, data: torch.Tensor) -> Any:
    return func.grad(partial(_loss, forward))(weights, data)


def vjp(forward: Forward, weights: Weights, data: torch.Tensor) -> Any:
    output, pull_back, *_ = func.vjp(lambda given: forward(given, data), weights)
    return pull_back(output.cos())


def jvp(forward: Forward, weights: Weights, data: torch.Tensor) -> Any:
    return func.jvp(lambda given: forward(given, data), (weights,), (_direction(weights),))


def vhp(forward: Forward, weights: Weights, data: torch.Tensor) -> Any:
    _, pull_back, *_ = func.vjp(lambda given: grad(forward, given, data), weights)
    return pull_back(_direction(weights))


def vmap(forward: Forward, weights: Weights, data: torch.Tensor) -> Any:
    """Each sample's own gradient."""
    return func.vmap(lambda sample: grad(forward, weights, sample[None]))(data)


# Over the input, since a matrix with a column for each weight would be too large.


def jacrev(forward: Forward, weights: Weights, data: torch.Tensor) -> Any:
    return func.jacrev(lambda given: forward(weights, given))(data)


def jacfwd(forward: Forward, weights: Weights, data: torch.Tensor) -> Any:
    return func.jacfwd(lambda given: forward(weights, given))(data)


def hessian(forward: Forward, weights: Weights, data: torch.Tensor) -> Any:
    return func.hessian(lambda given: _loss(forward, weights, given))(data)


TRANSFORMS = MappingProxyType(
    {each.__name__: each for each in (grad, vjp, jvp, vhp, vmap, jacrev, jacfwd, hessian)}
)


def load(case: Case, entry: Entry) -> Workload:
    refuse_pretrained(case.pretrained)
    transform, _, net = case.name.partition(":")
    network = NETS[net]()
    workload = workload_of(network, case, entry)
    return replace(workload, model=Transformed(network.model.requires_grad_(False), TRANSFORMS[transform]))
