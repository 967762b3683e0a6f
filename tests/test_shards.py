import contextlib
import shlex

import pytest
from conftest import SMALL, invoke, read_csv, repeated
from hypothesis import given
from hypothesis import strategies as st
from records import call, key, ours, result, write_run

from compilebench.cli.check import check
from compilebench.cli.merge import merge
from compilebench.errors import UserError
from compilebench.records.result import Skip
from compilebench.records.suite import Entry
from compilebench.runs import folder, merging
from compilebench.sweep import shard
from compilebench.sweep.plan import Planned, PlannedSkip
from compilebench.system import files

NAMES = "abc"
NOT_FAST = PlannedSkip(Skip.NOT_FAST, "too slow")


def planned(number, cost, skip=None):
    return Planned(result(f"m{number}", None), Entry(), cost, 0, skip)


def ids(items):
    return [item.case.id for item in items]


def write_shard(path, index, status="pass", environment=(), names=NAMES, **selection):
    """Its one case is the `index`th of `names`."""
    own = result(names[index - 1], status, host=f"host{index}")
    run = folder.read(write_run(path, [own], environment, shard=(index, len(names)), **selection))
    others = tuple(result(name, None) for name in names if name != names[index - 1])
    folder.create(path, run.manifest.model_copy(update={"elsewhere": others}))
    return path


@pytest.fixture
def shards(tmp_path):
    return [write_shard(tmp_path / str(index), index) for index in (1, 2, 3)]


@given(st.lists(st.floats(0.1, 1000), min_size=1, max_size=40), st.integers(0, 5), st.data())
def test_shards_partition_the_plan_evenly_and_the_same_way_everywhere(costs, left_out, data):
    plan = [planned(number, cost) for number, cost in enumerate(costs)]
    plan += [planned(-number - 1, 1e6, NOT_FAST) for number in range(left_out)]
    count = data.draw(st.integers(1, len(costs)))
    shards = shard.deal(plan, count)

    assert sorted(case for own in shards for case in ids(own)) == sorted(ids(plan))
    loads = [sum(item.cost_s for item in own if not item.skip) for own in shards]
    assert min(loads) > 0
    assert max(loads) - min(loads) <= max(costs) + 1e-6

    lacking_a_package = [planned(0, costs[0], PlannedSkip(Skip.UNAVAILABLE, "needs opacus")), *plan[1:]]
    there = shard.deal(data.draw(st.permutations(lacking_a_package)), count)
    assert [set(ids(own)) for own in there] == [set(ids(own)) for own in shards]


def test_more_shards_than_cases_are_refused():
    with pytest.raises(UserError, match="2 shards are too many for 1 case"):
        shard.deal([planned(0, 1), planned(1, 1, NOT_FAST)], 2)


def test_each_case_keeps_its_machine_its_log_and_its_traces(tmp_path):
    paths = []
    for index in (1, 2, 3):
        machine = {"cpu": f"chip{index}", "executable": f"/py {index}", "variables": {"CC": f"cc{index}"}}
        paths.append(write_shard(tmp_path / str(index), index, environment=machine))
    second, case = folder.read(paths[1]), result("b", None)
    files.write_atomically(second.log(case), "said b")
    files.write_atomically(second.traces(case).with_name(f"{second.traces(case).name}.eager.json"), "{}")

    assert call(merge, *reversed(paths), "--out", tmp_path / "all")[0] == 0
    write_run(tmp_path / "more", [result("d", host="host4")], {"cpu": "chip4"})
    assert call(merge, tmp_path / "more", tmp_path / "all", "--out", tmp_path / "again")[0] == 0

    rows = read_csv(tmp_path / "again" / "results.csv")
    assert [(row["host"], row["hardware"]) for row in rows] == [(f"host{n}", f"chip{n}") for n in range(1, 5)]
    assert [shlex.split(row["repro"])[:2] for row in rows[:3]] == [
        [f"CC=cc{n}", f"/py {n}"] for n in (1, 2, 3)
    ]
    assert folder.read(tmp_path / "again").log(case).read_text() == "said b"
    assert len(list((tmp_path / "again" / "traces").iterdir())) == 1


def test_a_run_absorbs_results_from_one_machine_after_another(tmp_path):
    run = folder.read(write_run(tmp_path / "run", [result(name, None) for name in NAMES]))
    for name, chip in zip(NAMES, ("old", "new", "old"), strict=True):
        source = folder.read(write_run(tmp_path / name, [result(name, attempts=["pass"])], {"cpu": chip}))
        run = merging.absorb(run, source, source.results)
        assert run.manifest.origin(source.results[0].case).environment.cpu == chip
    stored = folder.read(run.path)
    assert [part.cases for part in stored.manifest.parts] == [(key("a"), key("c")), (key("b"),)]
    assert len(stored.finished) == 3


@pytest.mark.parametrize(
    ("given_shards", "message"),
    [((0, 2), "shard 2/3 is missing"), ((0, 1, 1, 2), "shard 2/3 is given more than once")],
)
def test_missing_and_duplicate_shards(tmp_path, shards, given_shards, message):
    with pytest.raises(UserError, match=message):
        call(merge, *(shards[at] for at in given_shards), "--out", tmp_path / "all")
    assert not (tmp_path / "all").exists()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"environment": {"torch_version": "9"}}, "torch_version: was .*, is now 9"),
        ({"environment": {"libraries": {"timm": "0.1"}}}, "timm: was .*, is now 0.1"),
        ({"fast": True}, "fast: was False, is now True"),
        ({"accuracy": True}, "accuracy: was False, is now True"),
        ({"names": "abcd"}, "shards: was 3, is now 4"),
        ({"names": "abz"}, "split from another plan"),
        ({"names": "acb"}, "zoo/b/.* is in both"),
    ],
)
def test_mismatched_shards(tmp_path, shards, other, message):
    with pytest.raises(UserError, match=message):
        call(merge, *shards[:2], write_shard(tmp_path / "other", 3, **other), "--out", tmp_path / "all")


def test_merge_overwrites_nothing(shards):
    before = (shards[0] / "run.json").read_bytes()
    with pytest.raises(UserError, match="already holds a run"):
        call(merge, *shards, "--out", shards[0])
    assert (shards[0] / "run.json").read_bytes() == before


def test_an_unfinished_shard_keeps_its_rows(tmp_path, shards):
    code, output = call(merge, *shards[:2], write_shard(tmp_path / "cut", 3, None), "--out", tmp_path / "all")
    assert code == 1
    assert "cut is not finished" in output
    assert [row["skip"] for row in read_csv(tmp_path / "all" / "results.csv")] == ["", "", "not finished"]


def test_a_shard_is_checked_against_the_whole_sweeps_file(tmp_path, shards):
    call(merge, *shards, "--out", tmp_path / "all")
    expected = tmp_path / "expected.csv"
    for names, code in ((NAMES, 0), ([*NAMES, "dropped"], 1)):
        expected.write_text(ours(*(f"{key(name)},pass,0," for name in names)))
        for run in (shards[1], tmp_path / "all"):
            found, output = call(check, run, "--expected", expected)
            assert (found, "vanished: 1" in output) == (code, bool(code))


def test_shards_merged_are_one_run(tmp_path):
    statuses = {"mlp": "pass", "wrong_shape": "eager_fail_to_run", "unloadable": "model_fail_to_load"}
    sweep = ["run", *repeated("--model", SMALL, *statuses), "--backend", "eager", "--accuracy"]
    manifests = []
    for name in "12":
        (tmp_path / name).mkdir()
        manifests.append(folder.read(invoke(tmp_path / name, *sweep, "--shard", f"{name}/2").out).manifest)
    merged = invoke(tmp_path, "merge", "1/run", "2/run", "--out", "run")

    first, second = manifests
    assert (len(first.cases), first.elsewhere, second.elsewhere) == (2, second.cases, first.cases)
    assert merged.code == 0
    assert {name: row["status"] for name, row in merged.by("name").items()} == statuses


def test_only_the_traces_of_the_absorbed_cases_are_copied(tmp_path):
    source = folder.read(write_run(tmp_path / "source", [result(name) for name in "abc"]))
    for each in source.results:
        for side in ("eager", "compiled"):
            stem = source.traces(each.case)
            files.write_atomically(stem.with_name(f"{stem.name}.{side}.json"), each.case.name + side)
    run = folder.read(write_run(tmp_path / "run", [result(name, None) for name in "abc"]))
    merging.absorb(run, source, source.results[1:2])
    assert sorted(file.read_text() for file in (run.path / "traces").iterdir()) == ["bcompiled", "beager"]


@pytest.mark.parametrize(
    ("name", "target", "problem"),
    [("cases/x", "../..", "leads out"), ("x", "/nowhere", "leads out"), ("x", "cases", ""), (".x", "..", "")],
)
def test_only_a_link_out_of_a_shard_is_refused(tmp_path, shards, name, target, problem):
    (shards[0] / name).symlink_to(target)
    with pytest.raises(UserError, match=problem) if problem else contextlib.nullcontext():
        call(merge, *shards, "--out", tmp_path / "all")
