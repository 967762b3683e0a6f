"""A device that runs short of memory, or is slow at float64."""

import pytest
import torch
from cases import result_of

from compilebench.worker import devices
from compilebench.worker.check.training import PERIOD, UpstreamGradients
from compilebench.worker.context import WorkerContext
from compilebench.worker.state.snapshot import find_outputs
from compilebench.worker.state.tensors import Copier
from compilebench.worker.state.workload import Workload


class Watching(WorkerContext):
    is_short = False

    def note_short_of_device_memory(self):
        self.is_short = True


def linear():
    return Workload.of(torch.nn.Linear(32, 32), [torch.randn(4, 32)])


@pytest.fixture
def no_room(monkeypatch):
    """For copies of the weight matrix in these dtypes."""
    monkeypatch.setattr(devices, "is_short_of_memory", lambda _, error: devices.is_out_of_memory(error))
    copy = Copier.data

    def refuse(*dtypes):
        def data(self, tensor):
            found = copy(self, tensor)
            if found.shape == (32, 32) and found.dtype in dtypes:
                raise torch.OutOfMemoryError("the card is full")
            return found

        monkeypatch.setattr(Copier, "data", data)

    return refuse


def test_no_room_to_copy_the_weights_is_oom(no_room):
    no_room(torch.float32)
    context = Watching()
    assert (result_of(linear, context=context).status, context.is_short) == ("OOM", True)


@pytest.mark.parametrize(("mode", "reference"), [("inference", "float64"), ("training", "eager")])
def test_the_reference_is_the_best_that_the_device_has_room_for(no_room, mode, reference):
    no_room(torch.float64)
    context = Watching()
    result = result_of(linear, context=context, mode=mode)
    assert (result.status, result.reference, context.is_short) == ("pass", reference, True)


@pytest.mark.parametrize(
    ("speed", "dtype", "reference"),
    [(1e9, "float32", "float64"), (1.0, "float32", "eager"), (1.0, "bfloat16", "float32")],
)
def test_the_reference_depends_on_the_speed_of_float64(speed, dtype, reference):
    context = WorkerContext()
    context.float64_flops = speed
    result = result_of(linear, context=context, dtype=dtype)
    assert (result.status, result.reference) == ("pass", reference)


def test_a_backends_own_lack_of_memory_is_oom():
    def backend(graph, inputs):
        raise torch.OutOfMemoryError("the card is full")

    assert result_of(linear, backend).status == "OOM"


def test_a_large_upstream_gradient_is_kept_as_one_period_on_its_device():
    upstream, root = UpstreamGradients(0), torch.empty(300, PERIOD, device="meta", requires_grad=True)
    ((_, gradient),) = upstream.for_roots(find_outputs(root), 0).values()
    ((period, _),) = upstream._drawn.values()
    assert (gradient.shape, period.shape, period.device) == (root.shape, (PERIOD,), root.device)


def test_only_the_pools_of_cuda_graphs_are_added_to_the_peak(monkeypatch):
    segments = [{"total_size": 8, "segment_pool_id": (0, 0)}, {"total_size": 2, "segment_pool_id": (0, 1)}]
    monkeypatch.setattr(torch.cuda, "memory_snapshot", lambda: segments)
    assert (devices.graph_pool_bytes("cuda"), devices.graph_pool_bytes("cpu")) == (2, 0)
