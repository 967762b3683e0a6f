"""What the check sees, and what it must not mistake for a fault."""

import collections
import dataclasses
import os
import types

import numpy as np
import pytest
import torch
from faults import planted
from models import bert, small
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

from compilebench import check
from compilebench.worker import internals


def changing(change):
    """A backend that passes every output of the graph through `change`."""
    return lambda gm, _: lambda *args: tuple(change(out) for out in gm(*args))


@dataclasses.dataclass(slots=True)
class Slotted:
    value: torch.Tensor


Pair = collections.namedtuple("Pair", "first second")
STRUCTURES = {
    "dict": lambda y: {"a": [None, 3, {"b": y}]},
    "dataclass": Slotted,
    "namedtuple": lambda y: Pair("text", y),
    "object": lambda y: types.SimpleNamespace(value=y),
    "distribution": lambda y: torch.distributions.Normal(y, 1.0),
    "float": lambda y: y.abs().sum().item(),
    "numpy": lambda y: y.numpy(),
    "complex": lambda y: torch.fft.fft(y),
    "sparse": lambda y: y.to_sparse(),
}


@pytest.mark.parametrize("wrap", STRUCTURES.values(), ids=STRUCTURES)
def test_values_are_compared_inside_any_structure(wrap, x):
    assert check(lambda x: wrap(x.sin()), x, backend="eager")
    wrong = check(lambda x: wrap(x.sin()), x, backend=changing(lambda y: y * 1.001))
    assert wrong.status == "fail_accuracy"
    assert wrong.reason.startswith("call 1, output")


def test_a_hugging_face_cache_is_compared():
    def build():
        model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=32, n_head=2, vocab_size=50))
        return model, {"input_ids": torch.randint(50, (2, 9)), "use_cache": True}

    assert check(build, backend="eager")
    wrong = check(build, backend=changing(lambda y: y * 1.01 if y.dim() == 4 else y))
    assert "'].layers[0]" in wrong.reason


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (torch.Tensor.double, "float64 [4, 8] on cpu, where eager has float32 [4, 8] on cpu"),
        (lambda y: y[None], "float32 [1, 4, 8] on cpu, where eager has float32 [4, 8] on cpu"),
        (
            torch.Tensor.requires_grad_,
            "float32 [4, 8] on cpu requiring grad, where eager has float32 [4, 8] on cpu",
        ),
        (lambda y: None, "None, where eager has float32 [4, 8] on cpu"),
    ],
)
def test_form_is_compared_exactly(change, expected, x):
    assert check(torch.nn.Tanh(), x, backend=changing(change)).reason == f"call 1, output: {expected}"


def test_a_strided_output_of_one_element_passes(x):
    assert check(lambda x: x.sin()[:1, 1], x, backend="eager")


def test_other_strides_are_only_a_note(x):
    result = check(nn.Tanh(), x, backend=changing(lambda y: y.T.contiguous().T))
    assert result
    assert result.notes == ("strides differ from eager's: output",)


def test_a_tie_that_rounding_breaks_is_no_fault_but_a_wrong_index_is(x):
    weight = torch.randn(3, 8).repeat(2, 1)

    def model(x):
        return nn.functional.linear(x, weight).argmax(-1), x.argmax(-1)

    rows = torch.randn(64, 8)
    result = check(model, rows, backend=planted.rounding_noise)
    assert result.status != "fail_accuracy"
    assert "differs only at ties: output[0]" in result.notes
    assert check(model, rows, backend=changing(lambda y: y.roll(1))).status == "fail_accuracy"


def test_rounding_half_the_wrong_way_is_not_excused_as_a_tie():
    halves = torch.arange(8) + 0.5
    result = check(lambda x: x.round(), halves, backend=lambda gm, _: lambda x: ((x + 0.5).floor(),))
    assert result.status == "fail_accuracy"


def test_a_jump_in_the_model_excuses_a_tipped_step_but_not_a_broad_error():
    layer = nn.Linear(64, 64)

    def model(x):
        y = layer(x)
        return y + (y * 1000).round() / 1000

    rows = torch.randn(512, 64)
    assert check(model, rows, backend=planted.more_precise)
    assert check(model, rows, backend=changing(lambda y: y * 1.00002)).status == "fail_accuracy"


def test_outputs_that_share_memory_are_caught(x):
    result = check(lambda x: (x.sin(), x.sin()), x, backend=lambda gm, _: lambda x: (x.sin(),) * 2)
    assert result.reason == "call 1, memory of output[0]: shared with output[1], where eager has its own"


def test_an_overwritten_output_is_caught_unless_cuda_graphs_are_in_use(x, monkeypatch):
    result = check(nn.Tanh(), x, backend=planted.reused_output_buffer)
    assert result.reason == "call 2, output of call 1: overwritten, where eager has intact"
    monkeypatch.setattr(internals, "cuda_graphs_in_use", lambda: True)
    assert check(nn.Tanh(), x, backend=planted.reused_output_buffer)


def test_a_changed_weight_is_caught(x):
    def backend(gm, _):
        def run(*args):
            outs = gm(*args)
            next(arg for arg in args if arg.dim() == 1).add_(1e-3)
            return outs

        return run

    assert check(nn.Linear(8, 8), x, backend=backend).reason.startswith("call 1, bias:")


def test_a_gradient_of_zeros_is_not_none(x):
    model = nn.ParameterDict({"used": torch.randn(8), "unused": torch.randn(8)})

    def backend(gm, _):
        return lambda *args: (gm(*args)[0] + 0 * sum(arg.sum() for arg in args),)

    result = check(lambda x: x * model["used"] + model["unused"].detach(), x, backend=backend, training=True)
    assert result.reason.endswith("unused: float32 [8] on cpu, where eager has None")


def test_the_gradient_of_an_input_is_checked(x):
    def backend(gm, _):
        return lambda *args: gm(*(a if isinstance(a, nn.Parameter) else (a + a.detach()) / 2 for a in args))

    assert (
        "gradient of input 0: relative error 5.0e-1"
        in check(nn.Linear(8, 8), x, backend=backend, training=True).reason
    )


def test_weights_frozen_at_compile_time_are_caught_after_the_step(x):
    def backend(gm, examples):
        frozen = [example.detach().clone() for example in examples]
        return lambda *args: gm(
            *(
                a - a.detach() + f if isinstance(a, nn.Parameter) else a
                for a, f in zip(args, frozen, strict=True)
            )
        )

    assert check(nn.Linear(8, 8), x, backend=backend, training=True).reason.startswith("call 2, output")


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_a_model_that_draws_random_numbers_gets_a_real_verdict(backend, x):
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5))
    result = check(
        lambda x: model(x) + torch.randn_like(x) + torch.rand(8), x, backend=backend, training=True
    )
    assert result
    assert (result.eager_rng, result.reference) == (True, "float64")
    assert result.sensitivity < 1e-4


def test_a_nondeterministic_model_widens_the_noise_and_is_still_checked(x):
    @torch.compiler.disable
    def wobble():
        return 1e-3 * torch.tensor(list(os.urandom(32))).view(4, 8) / 255

    def model(x):
        return x.sin() + wobble()

    result = check(model, x, backend="eager")
    assert result
    assert "not deterministic" in result.notes[-1]
    assert check(model, x, backend=changing(lambda y: y * 1.1)).status == "fail_accuracy"


def chaotic(x):
    x = x.sigmoid()
    for _ in range(100):
        x = 3.99 * x * (1 - x)
    return x


@pytest.mark.parametrize(
    ("model", "why"),
    [
        (lambda x: x.sin() * 0, "no output but zeros"),
        (lambda x: x.sin() * 1e-12 + 1, "another input's output would have passed"),
        (chaotic, "all zeros would have passed"),
    ],
)
def test_a_check_that_could_not_fail_is_inconclusive(model, why, x):
    result = check(model, x, backend="eager")
    assert result.status == "inconclusive"
    assert why in result.reason


def test_a_model_that_only_works_in_place_is_judged_by_its_input(x):
    def model(x):
        x.sin_()

    assert check(model, x, backend="eager")


def test_nothing_captured_is_not_a_pass(x):
    opaque = torch.compiler.disable(lambda x: x.sin())
    assert check(lambda x: opaque(x), x, backend="eager").status == "not_compiled"


def test_partial_capture_and_the_recompile_limit_show(x):
    assert check(small.broken_graph, backend="eager").notes[0].startswith("partly captured: 1 graph breaks")
    result = check(lambda x, word: x * len(word), *((x, "a" * n) for n in range(1, 12)), backend="eager")
    assert result.capture.hit_recompile_limit
    assert "no compiled graph ran on call 9, 10, 11" in result.notes


def test_a_part_that_the_user_compiled_is_not_its_own_baseline(x):
    inner = torch.compile(nn.Linear(8, 8), backend=planted.off_by_a_thousandth)
    assert check(nn.Sequential(inner), x, backend=planted.off_by_a_thousandth).status == "fail_accuracy"


def test_where_float64_cannot_run_the_row_says_so(x):
    @torch.library.custom_op("tests::single_only", mutates_args=())
    def single_only(x: torch.Tensor) -> torch.Tensor:
        if x.dtype == torch.float64:
            raise TypeError("no doubles")
        return x.sin()

    single_only.register_fake(torch.empty_like)
    layer = nn.Linear(8, 8)
    result = check(lambda x: single_only(layer(x)), x, backend=planted.rounding_noise)
    assert result
    assert result.notes == ("the reference is eager, because float64 raised TypeError: no doubles",)
    assert (
        check(lambda x: single_only(layer(x)), x, backend=planted.off_by_a_thousandth).status
        == "fail_accuracy"
    )
    assert check(lambda x: single_only(layer(x)), x, backend="eager", dtype="bfloat16").reference == "float32"


def test_data_that_eager_refuses_is_left_out_with_a_note():
    matrix = torch.randn(6, 6)
    result = check(lambda m: torch.linalg.cholesky(m), matrix @ matrix.T + torch.eye(6), backend="eager")
    assert result
    assert result.notes[0].startswith("not checked on fresh data")


def test_dynamic_calls_other_batches_and_lengths_through_one_graph():
    shapes = set()

    def backend(gm, _):
        def run(*args):
            outs = gm(*args)
            shapes.add(tuple(outs[0].shape[:2]))
            return outs

        return run

    result = check(bert.build, backend=backend, dynamic=True)
    assert result
    assert shapes == {(2, 32), (3, 32), (4, 32), (2, 31), (2, 16)}
    assert result.capture.recompiles == 0


def test_a_fault_at_odd_sizes_needs_dynamic(x):
    backend = changing(lambda y: y * 2 if len(y) % 2 else y)
    assert check(nn.Tanh(), x, backend=backend)
    assert check(nn.Tanh(), x, backend=backend, dynamic=True).reason.startswith("call 4, output")


def test_normal_draws_are_the_same_in_the_reference(x):
    result = check(lambda x: torch.distributions.Normal(x, 0.01).rsample(), x, backend="eager")
    assert result.sensitivity < 1e-5


def test_numpys_generator_is_eagers_too(x):
    assert check(
        lambda x: x.sin() + torch.from_numpy(np.random.rand(8)).float(), x, backend="eager"
    ).eager_rng


def test_a_stale_result_is_caught_where_fresh_data_is_hard_to_make():
    matrix = torch.randn(6, 6)
    for model, data in (
        (lambda m: torch.linalg.cholesky(m), matrix @ matrix.T + torch.eye(6)),
        (lambda a: torch.from_numpy(a).sin(), matrix.numpy()),
    ):
        assert check(model, (data,), backend="eager")
        assert check(model, (data,), backend=planted.stale_result).status == "fail_accuracy"


def test_one_input_alone_is_inconclusive(x):
    @torch.compiler.disable
    def insist(given):
        assert torch.equal(given, x)

    result = check(lambda y: insist(y) or y.sin(), x.clone(), backend="eager")
    assert result.status == "inconclusive"
    assert "give later_inputs" in result.reason


def test_a_tensor_that_an_input_closes_over_is_not_redrawn(x):
    scale = torch.randn(8)
    kept = scale.clone()
    assert check(lambda x, f: f(x), (x, lambda t: t * scale), backend="eager")
    assert torch.equal(scale, kept)


def test_state_on_a_function_or_in_a_users_module_is_rewound(x):
    state = types.ModuleType("state")
    state.step = 0

    def model(x):
        model.calls += 1
        state.step += 1
        return x.sin() * model.calls * state.step

    model.calls = 0
    assert check(model, x, backend="eager").sensitivity < 1e-5
    assert (model.calls, state.step) == (0, 0)


def test_state_that_aliases_an_input_is_caught(x):
    class Remembers(nn.Module):
        def forward(self, x):
            self.previous = x.clone()
            return x.sin()

    def backend(gm, _):
        return lambda x: tuple(x if torch.equal(out, x) else out for out in gm(x))

    assert "shared with" in check(Remembers(), x, backend=backend).reason


def test_a_small_stray_write_to_an_input_is_caught_in_bfloat16(x):
    def backend(gm, _):
        return lambda x: (gm(x)[0], x[0, 0].mul_(1.008))[:1]

    assert check(nn.Tanh(), x, backend=backend, dtype="bfloat16").reason.startswith("call 1, input 0")


def test_a_tie_does_not_excuse_an_index_out_of_range():
    weight = torch.randn(1, 8).repeat(2, 1)
    result = check(
        lambda x: (x @ weight.T).argmax(-1), torch.randn(1, 8), backend=changing(lambda y: y * 0 - 1)
    )
    assert result.status == "fail_accuracy"


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    values: list


ODD_MODELS = {
    "frozen dataclass": lambda: ((lambda x: Frozen([x.sin()])), (torch.randn(3),)),
    "empty and 0-d": lambda: (
        (lambda x, e, s: (x * s, e + 1)),
        (torch.randn(3), torch.ones(0, 2), torch.tensor(2.0)),
    ),
    "encoder": lambda: (nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (torch.randn(2, 5, 8),)),
    "weight norm": lambda: (nn.utils.parametrizations.weight_norm(nn.Linear(3, 3)), (torch.randn(2, 3),)),
    "spectral norm": lambda: (nn.utils.spectral_norm(nn.Linear(3, 3)), (torch.randn(2, 3),)),
    "sparse gradient": lambda: (nn.Embedding(9, 4, sparse=True), (torch.randint(9, (2, 5)),)),
    "float64": lambda: (nn.Linear(3, 3).double(), (torch.randn(2, 3).double(),)),
    "cond": lambda: (
        (lambda x: torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))),
        (torch.randn(9),),
    ),
}


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("build", ODD_MODELS.values(), ids=ODD_MODELS)
def test_unusual_models_pass(build, training):
    assert check(build, backend="eager", training=training)
