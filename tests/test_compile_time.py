"""Changes in compile time that no single case shows."""

import random
from dataclasses import replace

import pytest
from records import call, result, run_in_memory, timed, write_run

from compilebench.analysis.changes import Change, Thresholds
from compilebench.analysis.comparison import compare
from compilebench.cli.compare import compare as command
from compilebench.records.result import CompileTime, Cost
from compilebench.runs.run_table import table_of

PHASES = {"dynamo": 0.1, "backend": 0.1, "codegen": 0.1, "build": 0.3}


def side(rng, machine=1.0, codegen=1.0, cases=4, pairing=None):
    """One compile varies by 8%, and one that is in step with the other side's by 2%."""

    def seconds(spread):
        factors = {"codegen": codegen}
        return {n: s * machine * factors.get(n, 1) * rng.lognormvariate(0, spread) for n, s in PHASES.items()}

    def one(name):
        time = CompileTime(phases={n: Cost(wall_s=s, cpu_s=s) for n, s in seconds(0.08).items()})
        return result(name, compile_time=time, repeated_compiles=[seconds(0.02) for _ in range(3)])

    table = table_of(run_in_memory([one(f"m{index}") for index in range(cases)]))
    return replace(table, manifest=table.manifest.model_copy(update={"pairing": pairing}))


def regressed(old, new):
    found = compare(old, new, Thresholds())
    phases = [each.phase for each in found.phases if each.change is Change.REGRESSED]
    assert found.fails >= bool(phases)
    return found.fails, phases


def test_a_loss_that_is_under_a_second_in_each_case_is_found_with_its_phase():
    rng = random.Random(0)
    assert regressed(side(rng), side(rng, codegen=4.5)) == (True, ["codegen"])


@pytest.mark.parametrize("pairings", [(None, None), ("a", "b")])
def test_a_slower_machine_is_no_regression(pairings):
    rng = random.Random(1)
    for _ in range(10):
        old, new = side(rng, pairing=pairings[0]), side(rng, rng.uniform(1, 1.2), pairing=pairings[1])
        assert regressed(old, new) == (False, [])


def test_compiles_in_step_show_ten_percent_and_nothing_where_there_is_nothing():
    rng = random.Random(2)
    for codegen, expected in ((1.0, (False, [])), (1.1, (True, ["codegen"]))):
        tries = [regressed(side(rng, pairing="a"), side(rng, 1, codegen, pairing="a")) for _ in range(10)]
        assert tries.count(expected) == 10


@pytest.mark.parametrize("cache", ["keep", "cold"])
def test_a_warm_cache_is_not_compared(tmp_path, cache):
    old = write_run(tmp_path / "old", [timed(name, compile_s=0.05, cache="keep") for name in "ab"])
    new = write_run(tmp_path / "new", [timed(name, compile_s=0.75, cache=cache) for name in "ab"])
    code, text = call(command, old, new)
    assert (code, "1400" in text, "not compared in 2 of the cases" in text) == (0, False, True)
