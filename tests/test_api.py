"""compilebench.check, as its caller sees it."""

import collections
import itertools
import random
import threading

import numpy as np
import pytest
import torch
from conftest import TESTS, script
from faults import planted
from models import small
from torch import nn

from compilebench import check

LOG = []


class Stateful(nn.Module):
    total = 0

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(8)
        self.history = collections.deque(maxlen=2)
        self.generator = np.random.default_rng(0)
        self.lock = threading.Lock()

    def forward(self, x):
        LOG.append(1)
        Stateful.total += 1
        self.history.append(x.detach().mul_(2))
        self.last = x.detach() + len(LOG) + Stateful.total + self.generator.random()
        return self.norm(x) + self.last


@pytest.mark.parametrize("options", [{}, {"training": True, "dtype": "bfloat16"}], ids=str)
def test_the_callers_model_inputs_and_settings_are_left_as_they_were(options, x):
    def world():
        return (
            {name: value.tolist() for name, value in model.state_dict().items()},
            [(p.data_ptr(), p.dtype, p.grad) for p in model.parameters()],
            (
                set(vars(model)),
                list(model.history),
                LOG.copy(),
                Stateful.total,
                model.training,
                model.norm.training,
            ),
            (x.tolist(), x.requires_grad, model.generator.bit_generator.state),
            (
                torch.get_rng_state().tolist(),
                random.getstate(),
                torch.get_default_dtype(),
                torch.is_grad_enabled(),
            ),
            (torch._inductor.config.fallback_random, torch.distributions.Distribution._validate_args),
        )

    model = Stateful()
    model.norm.eval()
    torch.distributions.Distribution.set_default_validate_args(True)
    before = world()
    result = check(model, x, backend="eager", **options)
    assert result
    assert not any("deterministic" in note for note in result.notes)
    assert world() == before


def test_a_model_that_cannot_be_rewound_is_built_again(x):
    def build():
        steps = (step for step in itertools.count())
        advance = torch.compiler.disable(lambda: next(steps))
        return (lambda x: x.sin() + advance()), (x,)

    assert check(build, backend="eager").sensitivity < 1e-5
    assert check(nn.LazyLinear(4), x, backend="eager")


def test_whose_fault_it_is(x):
    assert check(small.wrong_shape, backend="eager").status == "eager_fail_to_run"
    assert check(nn.Tanh(), x, backend=planted.raises).status == "fail_to_run"
    with pytest.raises(ValueError, match="Did you mean inductor"):
        check(nn.Tanh(), x, backend="indcutor")


def test_the_assertion_message_is_readable(x):
    with pytest.raises(
        AssertionError, match=r"Tanh under one_element: fail_accuracy: call 1, output: relative error"
    ):
        check(nn.Tanh(), x, backend=planted.one_element).assert_passed()


@pytest.mark.parametrize("module", [nn.LSTM(8, 4), script(nn.Linear(8, 4))], ids=["lstm", "scripted"])
def test_a_module_that_dynamo_refuses_is_not_compiled(module, x):
    assert check(lambda x: module(x), x, backend="eager", training=True).status == "not_compiled"


def test_the_documented_examples_run():
    for page in ("python.md", "running.md"):
        example = {}
        exec((TESTS.parent / "docs" / page).read_text().split("```python")[1].split("```")[0], example)
        assert example["result"] if "result" in example else check(example["build"], backend="eager")
