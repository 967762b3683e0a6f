from dataclasses import replace

import pytest
from records import TEMPLATE, case, result

from compilebench.records.options import Options
from compilebench.records.suite import Entry
from compilebench.sweep import learned_costs
from compilebench.sweep.plan import Planned
from compilebench.sweep.request import Request

TIMED = Request(Options(), ".", (), [], {}, ())
UNTIMED = replace(TIMED, options=Options().with_settings(accuracy=True))
PLAN = [Planned(case(name), Entry(), cost, 0) for name, cost in {"a": 10, "b": 20, "c": 30}.items()]


def costs(request=TIMED, **machine):
    return learned_costs.LearnedCosts(request, TEMPLATE.environment.model_copy(update=machine))


def seconds(*args, **machine):
    return [item.cost_s for item in costs(*args, **machine).applied(PLAN)]


def took(name, elapsed_s):
    return result(name, elapsed_s=elapsed_s, reference="float64")


@pytest.fixture(autouse=True)
def home(own_caches):
    return own_caches


def test_what_was_measured_replaces_the_catalogs_cost_and_scales_the_others():
    costs().learn([took("a", 50)])
    costs().learn([took("b", 10)])
    assert seconds() == [50, 10, 60]


def test_other_settings_and_other_machines_keep_the_catalogs_costs():
    costs().learn([took("a", 50)])
    assert seconds(UNTIMED) == [5, 10, 15]
    assert seconds(cores=999) == [10, 20, 30]


def test_memory_is_learned_only_from_a_pass_on_the_cpu():
    ran = {"elapsed_s": 1, "reference": "float64", "peak_rss_bytes": 7}
    results = [result("a", **ran), result("b", "crash", **ran), result("c", axes={"device": "cuda"}, **ran)]
    costs().learn(results)
    planned = costs().applied([Planned(each.case, Entry(), 1, 100) for each in results])
    assert [item.memory_bytes for item in planned] == [7, 100, 100]


def test_a_case_that_failed_to_load_teaches_nothing():
    costs().learn([result("a", "model_fail_to_load", elapsed_s=0.1)])
    assert seconds() == [10, 20, 30]


def test_only_the_latest_are_kept(monkeypatch):
    monkeypatch.setattr(learned_costs, "MOST_KEPT", 2)
    for name in "abac":
        costs().learn([took(name, 1)])
    assert [costs().knows(item.case) for item in PLAN] == [True, False, True]


@pytest.mark.parametrize("text", ["", "[1]", '{"a": [-1, 0]}', "\x00"])
def test_a_damaged_file_is_replaced(text, home):
    costs().learn([took("a", 50)])
    next((home / "costs").iterdir()).write_text(text)
    assert seconds() == [10, 20, 30]
    costs().learn([took("c", 3)])
    assert seconds() == [1, 2, 3]
