"""Differences that only look large, and faults beside them that must still show."""

import operator

import pytest
import torch

import compilebench


def replacing(old, new):
    def backend(graph, inputs):
        for node in graph.graph.nodes:
            node.target = new if node.target is old else node.target
        graph.recompile()
        return graph.forward

    return backend


@pytest.mark.parametrize(("ulps", "status"), [(1, "pass"), (200, "fail_accuracy")])
def test_the_last_bit_of_a_flat_function_is_noise(ulps, status):
    def erf(x):
        return torch.erf(x) + ulps * 2.0**-24

    x = -4 - torch.rand(64, generator=torch.Generator().manual_seed(0))
    found = compilebench.check(
        lambda x, y: (1 + torch.erf(x), y * 2),
        (x.double().mul(2).float(), x),
        backend=replacing(torch.erf, erf),
    )
    assert found.status == status


def test_a_wrong_tie_break_on_an_exact_result_is_no_noise(x):
    def gate(x, y):
        return y * (torch.sigmoid(x.relu()) > 0.5)

    assert (
        compilebench.check(gate, (x, x.flip(0)), backend=replacing(operator.gt, operator.ge)).status
        == "fail_accuracy"
    )


@pytest.mark.parametrize(("dtype", "status"), [(torch.int8, "pass"), (torch.float64, "fail_accuracy")])
def test_an_edge_that_overflows_an_integer_is_left_out(x, dtype, status):
    def saturating(graph, inputs):
        return lambda x: graph(x.clamp(-100, 100))

    assert (
        compilebench.check(lambda x: (x * 4).to(dtype), (x,), backend=saturating, edge_cases=True).status
        == status
    )
