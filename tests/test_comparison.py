import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from records import call, result, run_in_memory, timed, too_slow, write_run

from compilebench.analysis.changes import Change, Thresholds
from compilebench.analysis.comparison import compare
from compilebench.cli.compare import compare as command
from compilebench.errors import UserError
from compilebench.records.result import Fingerprint, Mismatch
from compilebench.records.stats import Error, margin
from compilebench.runs.rows import Metric
from compilebench.runs.run_table import table_of
from compilebench.text import one_line


def side(results):
    return table_of(run_in_memory(results))


def night(rng, models=10, slowdown=0.0):
    """The machine differs by tens of percent between runs and between cases, and a speedup by about 3%."""
    results, level = [], rng.uniform(1, 1.35)
    for index in range(models):
        machine = level * rng.uniform(1, 1.25)
        compiled = machine * rng.lognormvariate(0, 0.012) * (1 + slowdown)
        compile_s = 20 * machine * rng.lognormvariate(0, 0.04)
        results.append(timed(f"m{index}", machine, compiled, compile_s, noise=0.02, rng=rng))
    return side(results)


def flagged(old, new, drift=1.0):
    changes = compare(side([old]), side([new]), Thresholds(drift=drift)).cases[0].figures
    return {str(metric): str(c.change) for metric, c in changes.items() if c.change is not Change.UNCHANGED}


@pytest.fixture
def compared(tmp_path):
    def compared(old, new, **options):
        return call(command, write_run(tmp_path / "old", old), write_run(tmp_path / "new", new, **options))

    return compared


@pytest.mark.parametrize(("models", "rounds"), [(10, 30), (200, 3)])
def test_identical_runs_on_a_drifting_machine_never_regress(models, rounds):
    rng = random.Random(1)
    assert not any(compare(night(rng, models), night(rng, models), Thresholds()).fails for _ in range(rounds))


def test_fifteen_percent_slower_is_seen_on_nine_models_of_ten():
    rng = random.Random(2)
    rounds = [compare(night(rng), night(rng, slowdown=0.15), Thresholds()).cases for _ in range(40)]
    seen = [sum(c.figures[Metric.SPEEDUP].change is Change.REGRESSED for c in cases) for cases in rounds]
    assert sum(count >= 9 for count in seen) >= 0.95 * len(rounds)


def test_a_loss_too_small_for_any_one_case_shows_in_the_mean():
    old, new = (side([timed(f"m{i}", compiled=scale) for i in range(50)]) for scale in (1, 1.07))
    found = compare(old, new, Thresholds())
    assert {case.overall for case in found.cases} == {Change.UNCHANGED}
    assert found.fails


@pytest.mark.parametrize(
    ("change", "verdicts"),
    [
        ({"compiled": 1.15}, {"compiled latency": "regressed", "speedup": "regressed"}),
        ({"compiled": 0.8}, {"compiled latency": "improved", "speedup": "improved"}),
        ({"eager": 1.3}, {"eager latency": "regressed", "speedup": "improved"}),
        ({"eager": 1.5, "compiled": 1.1}, {"eager latency": "regressed", "speedup": "improved"}),
        ({"compiled": 1.04}, {}),
        ({"compiled": 1.15, "noise": 0.5}, {}),
        ({"eager": 1.6, "compiled": 1.6, "compile_s": 32}, {}),
        ({"eager": 3, "compiled": 3}, {"compiled latency": "regressed", "eager latency": "regressed"}),
        ({"compile_s": 30}, {"compile time": "regressed"}),
        ({"compile_s": 10}, {"compile time": "improved"}),
        ({"compile_s": 2, "cache": "keep"}, {"compile time": "not comparable"}),
        ({"memory": 1.1}, {"memory": "regressed"}),
        ({"memory": 1.02}, {}),
    ],
)
def test_each_figure_is_judged_apart(change, verdicts):
    assert flagged(timed("m", noise=change.get("noise", 0.01)), timed("m", **change)) == verdicts


def test_limits_that_depend_on_the_machine_and_the_scale():
    assert flagged(timed("m"), timed("m", 1.3, 1.3), drift=0.1)["compiled latency"] == "regressed"
    assert flagged(timed("m", compile_s=0.2), timed("m", compile_s=0.6)) == {}


scales = st.floats(0.2, 5)


@given(scales, scales, scales, scales)
def test_swapping_the_sides_swaps_the_verdicts(eager, compiled, compile_s, memory):
    old, new = timed("m"), timed("m", eager, compiled, 20 * compile_s, memory=memory)
    opposite = {"regressed": "improved", "improved": "regressed"}
    assert flagged(new, old, 0.9) == {name: opposite[v] for name, v in flagged(old, new, 0.9).items()}


@given(st.floats(0.55, 1.9), st.integers(0, 100))
def test_a_machine_that_scales_everything_changes_nothing(scale, seed):
    old = timed("m", rng=random.Random(seed))
    assert flagged(old, timed("m", scale, scale, 20 * scale, rng=random.Random(seed))) == {}


@given(st.floats(0, 1), st.integers(1, 500), st.integers(1, 10**4))
def test_more_noise_or_more_cases_need_a_larger_change(size, freedom, tests):
    least = margin([Error(size, freedom)], tests)
    assert 0 < least < margin([Error(size + 0.01, freedom)], tests) < math.inf
    assert least < margin([Error(size, freedom)], tests + 1)


@pytest.mark.parametrize(
    ("old", "new", "code", "text"),
    [
        (timed("m"), timed("m", compiled=1.2), 1, "compiled latency regressed"),
        (timed("m"), timed("m", compiled=0.5), 0, "1 improved"),
        (timed("m"), result("m", "crash", reason="[b]\x1b[31mx"), 1, "new failure: pass -> crash ([b]x)"),
        (timed("m"), result("m", "crash", batch_size=8), 1, "new failure"),
        (None, result("m", "crash"), 1, "new failure: crash"),
        (None, timed("m"), 0, "1 new"),
        (result("m", "crash"), timed("m"), 0, "1 improved"),
        (result("m", "crash"), result("m", "timeout"), 0, "status: crash -> timeout"),
        (result("m", "inconclusive"), result("m", "fail_accuracy"), 1, "new failure"),
        (timed("m"), None, 1, "the new side has no result"),
        (timed("m"), result("m", None), 1, "not finished"),
        (None, result("m", None), 1, "not finished"),
        (timed("m"), result("m", "skipped", reason="too big"), 1, "missing: skipped (too big)"),
        (timed("m"), too_slow("m"), 0, "Dropped out: m (not in --fast)"),
        (timed("m"), result("m"), 1, "could no longer be timed"),
        (timed("m"), timed("m", breaks=2), 0, "graph breaks: 0 -> 2"),
        (timed("m"), timed("m", compiled=4, batch_size=8), 0, "not comparable: batch size 2 -> 8"),
        (timed("m"), timed("m", compiled=4, axes={"variant": "layers2"}), 0, "not comparable: variant"),
        (timed("m"), timed("m", compiled=4, axes={"pretrained": True}), 0, "not comparable: pretrained"),
        (
            timed("m"),
            timed("m", compiled=4, axes={"source_dir": "/tb"}),
            0,
            "not comparable: source directory",
        ),
        (timed("m"), timed("m", compiled=4, axes={"threads": 1}), 0, "not comparable: threads"),
    ],
)
def test_what_became_of_a_case(compared, old, new, code, text):
    got, output = compared(*([timed("steady"), *([] if item is None else [item])] for item in (old, new)))
    assert got == code
    assert text in output


@pytest.mark.parametrize(
    ("projection", "noise", "change", "changed"),
    [
        (1.2, 0.1, {}, True),
        (math.nan, 0.1, {}, True),
        (1.2, 0.1, {"axes": {"backend": "eager", "threads": 1}}, True),
        (1.05, 0.001, {}, False),
        (1.2, 0.3, {}, False),
        (1.2, 0.1, {"axes": {"seed": 1}}, False),
        (1.2, 0.1, {"axes": {"dtype": "bfloat16"}}, False),
        (1.2, 0.1, {"batch_size": 4}, False),
    ],
)
def test_a_change_in_eagers_own_output_is_seen(compared, projection, noise, change, changed):
    old = timed("m", fingerprint=Fingerprint(projections=(5, 1), noise=0.1))
    new = timed("m", fingerprint=Fingerprint(projections=(5, projection), noise=noise), **change)
    code, output = compared([old], [new])
    assert (code, "eager's own output changed" in output) == (changed, changed)


def test_it_opens_with_the_environment_and_other_hardware_does_not_compare(compared):
    environment = {"torch_version": "9.0", "cpu": "Other", "variables": {"CXX": "clang++"}}
    code, output = compared([timed("m")], [timed("m", compiled=4)], environment=environment)
    opening = output.partition("\n\n")[0]
    assert code == 0
    assert "-> 9.0" in opening and "CXX: none -> clang++" in opening
    assert "not comparable: hardware" in output and "no timing could be compared" in output


SOURCE = {f"f{index:04}.py": "a" for index in range(2000)}


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        (SOURCE, SOURCE, "The environment is the same."),
        (SOURCE, SOURCE | {"f0007.py": "b"}, "differs:\n  torch/f0007.py: changed"),
        (SOURCE, dict.fromkeys(SOURCE, "b"), "1990 more"),
        ({}, SOURCE, "The old run did not record torch's Python source"),
        ({}, {}, "Neither run recorded"),
    ],
)
def test_it_names_the_changed_files_of_torch(tmp_path, old, new, text):
    runs = (write_run(tmp_path / n, [result("m")], {"torch_source": s}) for n, s in (("a", old), ("b", new)))
    opening = call(command, *runs)[1].partition("\n\n")[0]
    assert text in opening
    assert ("is the same" in opening) == (old is new is SOURCE)
    assert len(opening) < 1000


def wrong(ratio, name="output", test="rms", tolerance=0.0, reason="off", **fields):
    what = Mismatch(role="output", name=name, call=0, test=test, tolerance=tolerance)
    return result("m", "fail_accuracy", reason=reason, error_ratio=ratio, wrong=what, **fields)


def raised(reason, status="fail_to_run"):
    return result("m", status, reason=one_line(reason))


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        (wrong(2e3), wrong(2e6), True),
        (wrong(2e6), wrong(2e3), True),
        (wrong(2e3), wrong(math.inf), True),
        (wrong(2e3), wrong(2e3, "output.logits"), True),
        (wrong(math.inf, tolerance=1e-5), wrong(math.inf, tolerance=1e-3), True),
        (wrong(0, test="form", reason="int8"), wrong(0, test="form", reason="float32"), True),
        (*(result("m", "fail_accuracy", error_ratio=ratio) for ratio in (2e3, 2e6)), True),
        (raised("ValueError: bad"), raised("KeyError: bad"), True),
        (raised("E: " + "long " * 50 + "one"), raised("E: " + "long " * 50 + "two"), True),
        (raised("", "crash"), raised("", "timeout"), True),
        (wrong(2e3, reason="2e-4 off"), wrong(3e3, test="worst", reason="3e-4 off"), False),
        (wrong(math.inf), wrong(math.inf), False),
        (wrong(2e3, batch_size=1), wrong(2e6, batch_size=8), False),
        (raised("E: 0x7f01 in /tmp/a1/b.py:3"), raised("E: 0x7FA2 in /home/c/d.py:90"), False),
        (raised("E: no kernel " + "c5ab" * 13), raised("E: no kernel " + "cz7q" * 13), False),
        (raised("E: /a/b " + "word " * 200), raised("E: /a/longer/path " + "word " * 200), False),
        (raised("while compiling", "timeout"), raised("while timing", "timeout"), False),
    ],
)
def test_a_known_failure_that_is_no_longer_the_same_is_listed(compared, old, new, changed):
    code, output = compared([old], [new])
    assert (code, "1 changed" in output) == (0, changed)
    assert not changed or f"\n{new.case.id}\n" in output


def test_means_cover_only_what_both_sides_finished(compared):
    old = [timed("a", noise=0), timed("b", eager=4, noise=0), timed("c", eager=100)]
    _, output = compared(old, [*old[:2], result("c", "crash"), timed("d", eager=100)])
    assert "4.00x -> 4.00x (+0.0%) over 2" in output
    assert "Dropped out: c (pass -> crash!), d (new)" in output


def test_runs_under_two_backends_are_paired_by_model(compared):
    code, output = compared([timed("a"), timed("b")], [timed("a", compiled=2, axes={"backend": "slow"})])
    assert code == 1
    assert "Paired by model: inductor/inference/float32/cpu with slow/inference/float32/cpu" in output
    assert "speedup regressed" in output and "the new side has no result" in output


def test_a_matrix_is_paired_by_id_alone(compared):
    matrix = [timed("a"), timed("a", compiled=2, axes={"backend": "eager"})]
    assert compared(matrix, matrix[1:])[0] == 0
    with pytest.raises(UserError, match="nothing was compared"):
        compared(matrix, [timed("a", axes={"backend": "third"})])


def test_a_run_with_verdicts_only_has_not_lost_its_timings(compared):
    assert compared([timed("m")], [result("m")], accuracy=True)[0] == 0


HEADER = "dev,name,batch_size,speedup,abs_latency,compilation_latency,dynamo_peak_mem\n"
PERFORMANCE = HEADER + "cpu,a,2,2.0,10.0,8.0,0.1\ncpu,b,2,1.5,20.0,9.0,0.2\n"


@pytest.mark.parametrize(
    ("text", "code", "found"),
    [
        (PERFORMANCE.upper().replace(",", ";").replace(".", ","), 0, "2 unchanged"),
        (PERFORMANCE.replace("2.0,10.0", "1.74,11.5"), 1, "speedup regressed: 2.00x -> 1.74x"),
        (PERFORMANCE.replace("2,2.0,10.0,8.0,0.1", "0,0,0,0,0"), 1, "new failure: pass -> failed"),
        (PERFORMANCE.replace("2,2.0,10.0", "4,1.0,50.0"), 0, "1 not comparable"),
        (HEADER, 1, "2 missing"),
    ],
)
def test_upstream_performance_files(tmp_path, text, code, found):
    (tmp_path / "old.csv").write_text(PERFORMANCE)
    (tmp_path / "new.csv").write_text(text)
    got, output = call(command, tmp_path / "old.csv", tmp_path / "new.csv")
    assert (got, found in output) == (code, True)


def test_a_run_compares_with_a_csv_only_in_what_both_measure_alike(tmp_path):
    run = write_run(tmp_path / "run", [timed("a")])
    code, output = call(command, next(run.glob("*_performance.csv")), run)
    assert code == 0
    assert "(+0.0%) over 1" in output and "compile time     no case compares" in output


def test_a_csv_does_not_say_how_a_case_failed(tmp_path):
    run = write_run(tmp_path / "run", [result("a", "crash")])
    assert "1 unchanged" in call(command, next(run.glob("*_performance.csv")), run)[1]
