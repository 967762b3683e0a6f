"""Which cases a budget keeps."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from records import case, result

from compilebench.catalog.suites import installed, listed_operators
from compilebench.cli.run_options import parse_duration
from compilebench.records.result import Operators, Skip
from compilebench.records.suite import Entry
from compilebench.sweep.budget import Budget
from compilebench.sweep.plan import Planned


def swept(seconds, models, slowness=1.0, is_known=True):
    """`models` has each one's cost and operators. They run one at a time."""
    now, ran = [0.0], []
    todo = [Planned(case(name), Entry(), cost, 0) for name, (cost, _) in models.items()]
    known = {case(name).id: [f"{each}:float32" for each in ops] for name, (_, ops) in models.items()}
    budget = Budget(seconds, 0, todo, known if is_known else {}, lambda: now[0])
    while item := budget.next():
        ran.append(name := item.case.name)
        now[0] += item.cost_s * slowness
        budget.ended(result(name, operators=Operators(forward=dict.fromkeys(models[name][1], ("float32",)))))
    return ran, now[0], budget


MODELS = {"wide": (20, "abcdef"), "twin": (21, "abcdef"), "rare": (30, "ag"), "huge": (500, "hijklmnop")}


def test_new_operators_come_before_a_quicker_repeat():
    ran, _, budget = swept(50, MODELS)
    assert ran == ["wide", "rare"]
    assert {each.case.name: each.skip for each in budget.left_out()} == dict.fromkeys(
        ["twin", "huge"], Skip.OVER_BUDGET
    )
    assert "kept 2 of 4 cases, and 7 of the 16 operators" in next(budget.summary())


def test_time_that_is_left_goes_to_repeats():
    assert swept(75, MODELS)[0] == ["wide", "rare", "twin"]


def test_a_share_of_what_is_not_known_says_so():
    assert "of 2 cases are not known" in list(swept(45, MODELS, is_known=False)[2].summary())[1]


@given(st.floats(0.3, 4), st.lists(st.integers(2, 10), min_size=400, max_size=400))
def test_it_ends_near_the_budget_on_a_faster_or_slower_machine(slowness, costs):
    models = {f"m{number}": (cost, [f"op{number}"]) for number, cost in enumerate(costs)}
    assert swept(200, models, slowness)[1] == pytest.approx(200, rel=0.2)


def test_a_case_that_overruns_is_named():
    now = [0.0]
    budget = Budget(10, 0, [Planned(case("hangs"), Entry(), 5, 0)], {}, lambda: now[0])
    assert budget.next() and not budget.is_over
    now[0] = 11.9
    assert budget.is_over
    assert case("hangs").id in list(budget.summary())[-1]


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("5m", 300), ("1H 30min", 5400), ("2.5s", 2.5)])
def test_lengths_of_time(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "0m", "-5m", "5 days", "nan"])
def test_other_texts_are_refused(text):
    with pytest.raises(ValueError, match="like 90s"):
        parse_duration(text)


@pytest.mark.parametrize("name", ["timm", "huggingface", "torchbench"])
def test_the_main_suites_list_the_operators_of_their_own_models(name):
    suite = installed(name)
    listed = listed_operators(suite)
    assert listed.keys() <= suite.catalog.models.keys()
    assert len(listed) > 0.8 * len(suite.catalog.models)


def test_a_failure_that_time_left_unconfirmed_is_still_reported():
    budget = Budget(10, 0, [Planned(case("m"), Entry(), 5, 0)], {}, lambda: 0)
    budget.next()
    budget.attempted(result("m", "fail_accuracy"))
    assert [each.status for each in budget.left_out()] == ["fail_accuracy"]
