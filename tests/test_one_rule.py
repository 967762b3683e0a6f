"""`report` and `compare` judge by one rule, and the axes' declarations say what can be compared."""

import math
import random
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from records import case, result, run_in_memory, timed, too_slow, write_nights, write_run

from compilebench.analysis.changes import OUTPUT_CHANGED, TIMING_LOST, Change, Thresholds, obstacles
from compilebench.analysis.comparison import compare
from compilebench.analysis.timeline import events
from compilebench.records.case import axes, is_id, split_id
from compilebench.records.result import Fingerprint, Mismatch
from compilebench.runs import run_table
from compilebench.runs.history import History, read_history
from compilebench.runs.rows import Metric

KINDS = {Change.REGRESSED: "worse", Change.IMPROVED: "better"}
ANOTHER_WAY = "fails in another way"


def random_result(rng, name, machine, backend):
    """Most pass, with figures that lie near the thresholds."""
    options = {"backend": backend, "seed": int(rng.random() < 0.05)}
    status = rng.choices(["pass", "fail_accuracy", "crash", "skipped", None], [30, 3, 3, 1, 1])[0]
    if status == "fail_accuracy":
        wrong = Mismatch(role="output", name=rng.choice("aab"), call=0, test="rms")
        return result(name, status, axes=options, wrong=wrong, error_ratio=rng.choice([20, 30, math.inf]))
    if status != "pass":
        return result(name, status, axes=options, reason=rng.choice(["signal", "exit"]))
    eager, compiled, compile_s, memory = (rng.lognormvariate(0, sigma) for sigma in (0.03, 0.07, 0.3, 0.04))
    machine *= 2.2 if rng.random() < 0.03 else 1
    return timed(
        name,
        eager * machine,
        compiled * machine,
        4 * compile_s * machine,
        "keep" if rng.random() < 0.1 else "cold",
        memory,
        noise=rng.choice([0.005, 0.05]),
        rng=rng,
        axes=options,
        breaks=int(rng.random() < 0.1),
        tokens=rng.choices([64, 128, None], [18, 1, 1])[0],
        fingerprint=Fingerprint(projections=(-1, rng.choices([2, 2.05, 3], [8, 1, 1])[0]), noise=0.1),
        **({"timing": None} if rng.random() < 0.05 else {}),
    )


def named_by_compare(old, new):
    for found in compare(run_table.read(old), run_table.read(new), Thresholds()).cases:
        if found.status in KINDS or (found.status is Change.NEW and found.fails):
            yield found.key, KINDS.get(found.status, "worse"), "status"
        elif found.failure_changed and found.old.status == found.new.status:
            yield found.key, "other", ANOTHER_WAY
        for metric, figure in found.figures.items():
            if figure.change in KINDS:
                yield found.key, KINDS[figure.change], metric
        for text, holds in ((OUTPUT_CHANGED, found.output_changed), (TIMING_LOST, found.timing_lost)):
            if holds:
                yield found.key, "worse", text


def named_by_report(old, new):
    for event in events(read_history([old, new])):
        topics = (*Metric, OUTPUT_CHANGED, TIMING_LOST, ANOTHER_WAY)
        topic = next((topic for topic in topics if event.text.startswith(topic)), "status")
        if event.kind in KINDS.values() or topic == ANOTHER_WAY:
            yield event.case, event.kind, topic


@pytest.mark.parametrize("seed", range(12))
def test_report_and_compare_name_the_same_cases_and_figures(tmp_path, seed):
    rng = random.Random(seed)
    runs = [
        [random_result(rng, f"m{index}", machine, backend) for index in range(40) if rng.random() < 0.95]
        for machine, backend in (
            (1, "inductor"),
            (rng.uniform(0.8, 1.3), "inductor" if seed % 4 else "eager"),
        )
    ]
    old, new = write_nights(tmp_path, *runs)
    named = sorted(named_by_compare(old, new))
    assert len(named) > 10
    assert sorted(named_by_report(old, new)) == named
    shutil.rmtree(old / "cases")
    assert sorted(named_by_report(old, new)) == named


def test_a_loss_of_nine_percent_is_a_regression_in_both(tmp_path):
    old, new = write_nights(tmp_path, [timed("m", noise=0.001)], [timed("m", compiled=1.09, noise=0.001)])
    assert (case("m").id, "worse", Metric.SPEEDUP) in set(named_by_report(old, new)) & set(
        named_by_compare(old, new)
    )


def test_a_noisy_year_shows_its_one_step_and_neither_its_noise_nor_a_spike():
    rng, nights = random.Random(0), []
    for night in range(365):
        scales = {"steady": 1, "spike": 1.5 if night == 50 else 1, "step": 1.16 if night >= 200 else 1}
        machine = rng.uniform(1, 1.35)
        results = [
            timed(name, machine, machine * scale * rng.lognormvariate(0, 0.015), 20 * machine, rng=rng)
            for name, scale in scales.items()
        ]
        run = run_in_memory([*results, too_slow("slow")], night=night)
        nights.append(run_table.table_of(run))
    found = events(History(nights, run, []))
    assert {event[:3] for event in found} == {(200, case("step").id, "worse")}


OTHER_VALUES = {
    "mode": "training",
    "dtype": "float16",
    "compile_mode": "max-autotune",
    "operand_precision": "tf32",
}


@pytest.mark.parametrize(("name", "axis"), axes())
def test_an_axis_keeps_figures_apart_only_if_it_is_declared_to(tmp_path, name, axis):
    other = OTHER_VALUES.get(name, 4 if axis.bounds else axis.switch or "other")
    old, new = (
        next(iter(run_table.read(write_run(tmp_path / side, [result("m", axes=given)])).rows.values()))
        for side, given in (("old", {"batch_size": 2}), ("new", {"batch_size": 2, name: other}))
    )
    assert list(obstacles(old, new)) == [name.replace("_", " ")] * (axis.affects in ("speed", "workload"))


WORDS = st.text("ab/.:_-", min_size=1, max_size=8)


@given(
    st.builds(
        case,
        WORDS,
        variant=st.sampled_from(["", "layers2-seq64", "tiny"]),
        backend=WORDS,
        mode=st.sampled_from(["inference", "training"]),
        dynamic=st.booleans(),
        config=st.sampled_from(["", "path=/a/b"]),
        multiplied=st.sampled_from([(), ("seed", "threads")]),
    )
)
def test_an_id_splits_into_the_parts_that_it_was_built_from(planned):
    assert is_id(planned.id)
    parts = split_id(planned.id.upper(), [planned.configuration], [planned.variant])
    assert parts == (planned.suite, planned.name, planned.variant)
    assert split_id(planned.id, [case("m", device="other").configuration], [])[1] == ""
