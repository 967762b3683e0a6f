import torch
from cases import result_of

from compilebench.worker.measuring import MeasureOptions
from compilebench.worker.perf import timing
from compilebench.worker.state.workload import Workload


def test_a_timed_training_step_does_not_copy_the_upstream_gradient(monkeypatch, x):
    sample, operators = timing.sample, set()

    def sample_and_profile(*sides, **options):
        found = sample(*sides, **options)
        for side in sides:
            with side() as step, torch.profiler.profile() as profile:
                step()
            operators.update(event.key for event in profile.key_averages())
        return found

    monkeypatch.setattr(timing, "LOOKS", ((0.0, 0.0),))
    monkeypatch.setattr(timing, "sample", sample_and_profile)
    workload = Workload.of(torch.nn.Tanh(), [x])
    assert result_of(workload, options=MeasureOptions(speed=True), mode="training").timing
    assert "aten::tanh_backward" in operators
    assert "aten::copy_" not in operators
