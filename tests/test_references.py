"""The float64 reference, the jitter and the fingerprint."""

import pytest
import torch
from torch import nn

from compilebench import check
from compilebench.case import Case
from compilebench.measure.check import arithmetic
from compilebench.measure.pipeline import Host, Pipeline, Wanted
from compilebench.measure.workload import Workload


def catalog_verdict(backend, wide_calls):
    def build():
        layers = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64))
        count = wide_calls.__iadd__  # a list that the model held would be rewound with it

        def model(x):
            if x.dtype == torch.float64:
                count([1])
            return layers(x)

        return Workload.drawn(model, lambda: torch.randn(16, 64), 16)

    return Pipeline(Case(suite="s", name="m", dtype="float32"), build, backend, Wanted(), Host()).run()


def off_on_third_call(error):
    def backend(graph, _):
        calls = iter(range(1, 9))
        return lambda *args: [out * (1 + error * (next(calls) == 3)) for out in graph(*args)]

    return backend


def test_later_calls_get_a_reference_only_when_it_could_matter():
    sound = catalog_verdict("eager", calls := [])
    assert (sound.status, sound.reference, len(calls)) == ("pass", "float64", 1)
    close = catalog_verdict(off_on_third_call(0.6 * sound.sensitivity), calls := [])
    assert (close.status, len(calls)) == ("pass", 4)
    wrong = catalog_verdict(off_on_third_call(2 * sound.sensitivity), [])
    assert wrong.reason.startswith("call 3, output")


def test_weights_too_large_to_widen_at_once_still_get_a_float64_reference():
    def verdict(spare_copies):
        class Cramped(Host):
            def fits(self, held, multiple):
                return held >= spare_copies * 4 * 64 * 64

        def build():
            return Workload.of(nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64)), [torch.randn(8, 64)])

        return Pipeline(Case(suite="s", name="m"), build, "eager", Wanted(), Cramped()).run()

    roomy, lean, neither = map(verdict, (0, 2, 9))
    assert (lean.reference, lean.error_ratio) == ("float64", roomy.error_ratio)
    assert neither.reference == "eager"


def test_jitter_leaves_counts_exact():
    counts = torch.tensor([3.0, 0.0, 5.0, 8.0])
    with arithmetic.Jitter(0, -1, basic_too=False):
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
    monkeypatch.setattr(arithmetic, "LARGEST_UNFOLDED", 500)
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
