import torch
from hypothesis import given
from hypothesis import strategies as st

from compilebench.worker.state import inputs
from compilebench.worker.state.workload import Call


def redrawn(*args):
    return inputs.redrawn(Call(args, {}), torch.Generator().manual_seed(0), {}).args


@given(
    st.sampled_from([torch.float32, torch.float64, torch.bfloat16, torch.int8, torch.int64]),
    st.permutations([0, 1, 2]),
    st.integers(-50, 50),
)
def test_fresh_data_keeps_dtype_strides_and_range(dtype, order, low):
    torch.manual_seed(0)
    given = (torch.rand(4, 5, 12) * 40 + low).to(dtype)[..., ::2].permute(order)
    kept = given.clone()
    (fresh,) = redrawn(given)
    assert (fresh.dtype, fresh.shape, fresh.stride()) == (given.dtype, given.shape, given.stride())
    assert given.min() <= fresh.min() <= fresh.max() <= given.max()
    assert not torch.equal(fresh, given)
    assert torch.equal(given, kept)


def test_values_that_are_structure_survive():
    causal = torch.full((6, 6), -torch.inf).triu(1)
    offsets, indices, mask = torch.tensor([0, 2, 2, 7]), torch.randperm(20), (torch.rand(64) > 0.5).float()
    _, new_causal, new_offsets, new_indices, new_mask = redrawn(
        torch.randn(8), causal, offsets, indices, mask
    )
    assert torch.equal(new_causal, causal)
    assert torch.equal(new_offsets, offsets)
    assert sorted(new_indices.tolist()) == list(range(20))
    assert set(new_mask.tolist()) == {0.0, 1.0}


def test_constant_inputs_still_vary():
    assert redrawn(torch.ones(3, 4))[0].std() > 0
    assert redrawn(torch.zeros(3, 4, dtype=torch.long))[0].any()


def test_inputs_that_alias_still_alias():
    base = torch.randn(4, 6)
    whole, again, row, expanded = redrawn(base, base, base[1], torch.randn(1, 5).expand(3, 5))
    assert whole is again
    assert row.data_ptr() == whole[1].data_ptr()
    assert expanded.stride() == (0, 1)


@given(st.integers(1, 9), st.integers(2, 600))
def test_other_shapes_are_new_and_include_an_odd_one(batch, length):
    call = Call(
        (), {"ids": torch.ones(batch, length, dtype=torch.long), "mask": torch.ones(batch, 1, length, length)}
    )
    for resize, dim, size in ((inputs.other_batch_sizes, 0, batch), (inputs.other_lengths, 1, length)):
        sizes = {other.kwargs["ids"].shape[dim] for other in resize(call, {})}
        assert len(sizes - {size}) == 2
        assert any(other % 2 for other in sizes)
        for other in resize(call, {}):
            rows, columns = other.kwargs["ids"].shape
            assert other.kwargs["mask"].shape == (rows, 1, columns, columns)


def test_resizing_keeps_channels_last():
    images = torch.randn(2, 3, 4, 4).to(memory_format=torch.channels_last)
    (resized,) = inputs.with_batch_size(Call((images,), {}), 5, {}).args
    assert len(resized) == 5
    assert resized.is_contiguous(memory_format=torch.channels_last)
