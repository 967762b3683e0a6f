"""The float64 reference, the jitter and the fingerprint."""

import pytest
import torch
from cases import result_of
from torch import nn

from compilebench import check
from compilebench.worker.check import arithmetic, wide_kernels
from compilebench.worker.check.policy import POLICY
from compilebench.worker.context import WorkerContext
from compilebench.worker.shared_files import KeptFiles, SharedFiles
from compilebench.worker.state.workload import Workload


def catalog_verdict(backend, context=None, seed=0):
    def build():
        layers = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64))
        return Workload.drawn(layers, lambda: torch.randn(16, 64), 16)

    return result_of(build, backend, context=context, dtype="float32", seed=seed)


def off_on_third_call(error):
    def backend(graph, _):
        calls = iter(range(1, 9))
        return lambda *args: [out * (1 + error * (next(calls) == 3)) for out in graph(*args)]

    return backend


def test_later_calls_get_a_reference_only_when_it_could_matter():
    sound = catalog_verdict("eager")
    assert (sound.status, sound.reference, sound.decided_by) == ("pass", "float64", "first call's reference")
    close = catalog_verdict(off_on_third_call(0.6 * sound.sensitivity))
    assert (close.status, close.decided_by) == ("pass", "reference")
    wrong = catalog_verdict(off_on_third_call(2 * sound.sensitivity))
    assert wrong.reason.startswith("call 3, output")


class Functional(nn.Module):
    def forward(self, x):
        return nn.functional.relu(x)


def training_verdict(backend, activation=nn.Tanh):
    """The first bias, before a norm, has a gradient of zero."""

    def build():
        model = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), activation(), nn.Linear(64, 64))
        return Workload.drawn(model, lambda: torch.randn(32, 64), 32)

    return result_of(build, backend, dtype="float32", mode="training")


def gradient_off_on_third_call(parameter, spoil):
    def backend(graph, _):
        calls = iter(range(1, 9))
        names = [node.name for node in graph.graph.nodes if node.op == "placeholder"]
        place = next(at for at, name in enumerate(names) if parameter in name)

        def run(*args):
            args = [*args[:place], args[place].view_as(args[place]), *args[place + 1 :]]
            if next(calls) == 3:
                args[place].register_hook(spoil)
            return graph(*args)

        return run

    return backend


def test_a_smooth_training_step_gets_one_reference_and_a_kinked_one_gets_all():
    smooth, *kinked = (training_verdict("eager", kind) for kind in (nn.Tanh, nn.ReLU, Functional))
    assert (smooth.status, smooth.decided_by) == ("pass", "first call's reference")
    assert [(each.status, each.decided_by) for each in kinked] == [("pass", "jitter 1")] * 2
    assert not smooth.notes


@pytest.mark.parametrize(
    ("parameter", "spoil", "name"),
    [
        ("0_parameters_weight", lambda gradient: gradient * 1.001, "0.weight"),
        ("0_parameters_bias", lambda gradient: gradient + 0.01, "0.bias"),
    ],
)
def test_a_wrong_gradient_is_caught_on_a_call_that_had_no_reference(parameter, spoil, name):
    wrong = training_verdict(gradient_off_on_third_call(parameter, spoil))
    assert wrong.reason.startswith(f"call 3, gradient of {name}")


def test_an_output_that_is_zero_on_most_calls_is_still_checked_on_the_others():
    def model(x, shift):
        return x.tanh(), (x * 0.1 + x * 0.2) - x * 0.3 + shift

    def backend(graph, _):
        return lambda *args: [out * (1.01 if number else 1) for number, out in enumerate(graph(*args))]

    data = torch.randn(3, 256, generator=torch.Generator().manual_seed(0))
    calls = [(x, torch.tensor(shift)) for x, shift in zip(data, (0.0, 0.0, 1.0), strict=True)]
    workload = Workload.drawn(model, iter(calls).__next__, 256)
    wrong = result_of(workload, backend)
    assert wrong.reason.startswith("call 3, output[1]")


def test_a_kept_reference_serves_until_eager_or_the_code_changes(tmp_path):
    def stored(version, seed=0):
        context = WorkerContext(references=KeptFiles(tmp_path, lambda: version, SharedFiles()))
        result = catalog_verdict("eager", context, seed)
        assert (result.status, result.reference, result.work.flops) == ("pass", "float64", 4 * 16 * 64 * 64)
        return {(path, path.stat().st_ino) for path in tmp_path.glob("*/*")}

    first = stored("old")
    assert first
    assert stored("old") == first  # read back, and not written again
    assert stored("old", seed=1) > first
    assert not stored("new") & first
    assert [path.name for path in tmp_path.iterdir()] == ["new"]


def test_weights_too_large_to_widen_at_once_still_get_a_float64_reference():
    def verdict(spare_copies):
        class Cramped(WorkerContext):
            def fits(self, weights, growth):
                return weights >= spare_copies * 4 * 64 * 64

        def build():
            return Workload.of(nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64)), [torch.randn(8, 64)])

        return result_of(build, context=Cramped())

    roomy, lean, neither = map(verdict, (0, 2, 9))
    assert (lean.reference, lean.error_ratio) == ("float64", roomy.error_ratio)
    assert neither.reference == "eager"


def test_jitter_leaves_counts_exact():
    counts = torch.tensor([3.0, 0.0, 5.0, 8.0])
    with arithmetic.Jitter(arithmetic.JitterOptions(0, -1, basic_too=False), POLICY):
        offsets, sums = counts.cumsum(0), (counts + 0.5).cumsum(0)
    assert offsets.tolist() == [3, 3, 8, 16]
    assert sums.tolist() != [3.5, 4, 9.5, 18]


@pytest.mark.parametrize("shapes", [((16, 8), (3, 8, 12)), ((8, 16), (16, 12)), ((3, 8, 12), (12, 16))])
def test_grouped_products_have_a_float64_reference(shapes):
    left, right = map(torch.randn, shapes)
    offsets = torch.tensor([4, 4, 16], dtype=torch.int32)
    with arithmetic.Wider(torch.float64, torch.float32):
        wide = torch._grouped_mm(left, right, offsets)
    assert wide.dtype == torch.float64
    torch.testing.assert_close(wide.float(), torch._grouped_mm(left, right, offsets))


def test_a_large_convolution_is_split_without_changing_it(monkeypatch):
    monkeypatch.setattr(wide_kernels, "LARGEST_UNFOLDED", 500)
    layer, images = nn.Conv2d(5, 4, 3, stride=2, padding=1).double(), torch.randn(3, 5, 9, 9).double()
    with arithmetic.Wider(torch.float64, torch.float32):
        split = layer(images)
    torch.testing.assert_close(split, layer(images), rtol=1e-12, atol=1e-12)


def test_a_loss_beside_large_logits_has_its_gradient_checked():
    torch.manual_seed(0)
    layer, labels = nn.Linear(64, 4096), torch.randint(4096, (256,))

    def model(x):
        logits = layer(x)
        return nn.functional.cross_entropy(logits, labels), logits

    def backend(graph, _):
        def run(*args):
            return [out if out.dim() else 0.98 * out + 0.02 * out.detach() for out in graph(*args)]

        return run

    assert "gradient" in check(model, torch.randn(256, 64), backend=backend, training=True).reason


def test_the_fingerprint_moves_with_eagers_output_and_not_with_rounding():
    torch.manual_seed(0)
    layer, data = nn.Linear(64, 64), torch.randn(32, 64)

    def moved(model):
        old, new = (check(each, data, backend="eager").fingerprint for each in (layer, model))
        return max(abs(a - b) for a, b in zip(old.projections, new.projections, strict=True)) > old.noise

    assert not moved(lambda x: nn.functional.linear(x.flip(1), layer.weight.flip(1), layer.bias))
    assert moved(lambda x: layer(x) * 1.001)


def test_a_kept_file_runs_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").mkdir, ()

    (tmp_path / "kept/v").mkdir(parents=True)
    torch.save(Payload(), tmp_path / "kept/v/work")
    assert KeptFiles(tmp_path / "kept", lambda: "v", SharedFiles()).once("work", lambda: 7) == 7
    assert not (tmp_path / "ran").exists()
