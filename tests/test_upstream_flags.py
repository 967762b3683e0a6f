import re
import shlex

import pytest
from conftest import TESTS, read_csv

from compilebench.cli import run_options, upstream_flags
from compilebench.cli.run import run
from compilebench.errors import UserError


def options(line):
    given = run.make_context("run", shlex.split(line)).params
    return run_options.options_from(upstream_flags.translated(given))


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("--only m --float32 -dcpu --inductor", "--model m --dtype float32 --device cpu --backend inductor"),
        ("--performance -n50 --no-skip --dashboard --batch_size 1", "--jobs 1 --repeat 50 --batch-size 1"),
        ("--amp --amp-dtype float16 --devices cpu -t 2", "--dtype amp-float16 --device cpu --threads 2"),
        ("--total-partitions 8 --partition-id 0 -f", "--shard 1/8 --fast"),
        ("--filter a --exclude b --exclude-exact c.d", r"-k a -x b -x '^c\.d$'"),
        ("--dynamic-shapes", "--dynamic -c assume_static_by_default=false"),
        ("--dynamic-shapes --dynamic-batch-only", "--dynamic-batch-only"),
        ("--export-aot-inductor --nopython", "--backend aot_inductor --fullgraph"),
        ("--device-index 1 --quiet -q --cold_start_latency", "--device cuda:1 --cache cold"),
        ("-d cpu -d xpu --device-index=2", "--device cpu --device xpu:2"),
        ("--specialize-int --disable-split-reductions", "-c specialize_int=true -c split_reductions=false"),
        ("--inductor-config a=1 --warm-start-latency", "-c a=1 --warm-start"),
        (
            "--inductor-compile-mode max-autotune --disable-cudagraphs",
            "--compile-mode max-autotune -c triton.cudagraphs=false",
        ),
    ],
)
def test_a_flag_means_what_it_does_upstream(theirs, ours):
    assert options(theirs) == options(ours)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("--cosine", "error_ratio"),
        ("--ci --tolerance 1e-2", "error_ratio"),
        ("--device-index 0,1", "one number"),
        ("--device-index 0 -d cuda:1", "contradicts"),
        ("--iterations 9", "later_inputs"),
        ("--only path:/a.py,class:B", "file.py:build"),
        ("--hf-inference-mode decode", "NAME:decode"),
        ("--accuracy --performance", "or neither"),
        ("--performance --jobs 2", "contradicts --jobs"),
        ("--total-partitions 2 --partition-id 2", "counts from 0"),
    ],
)
def test_any_other_is_refused_in_one_line(line, advice):
    with pytest.raises(UserError, match=advice) as refusal:
        options(line)
    assert "\n" not in str(refusal.value)


UPSTREAM = [line.split() for line in (TESTS / "data" / "upstream-flags.txt").read_text().splitlines()]
VALUES = {
    "--amp-dtype": "float16 --amp",
    "--inductor-compile-mode": "default",
    "--inductor-config": "a=1",
    "--output-directory": "d --output a.csv",
    "--partition-id": "0",
}


def refusal(line):
    try:
        upstream_flags.translated(run.make_context("run", shlex.split(line)).params)
    except UserError as error:
        return str(error)
    return ""


def test_every_spelling_of_every_flag_works_or_says_what_to_use():
    assert len(UPSTREAM) == 125
    documented = set(re.findall(r"(?<=`)-[-\w]+", (TESTS.parent / "docs" / "upstream.md").read_text()))
    for words in UPSTREAM:
        assert documented & set(words)
        value = VALUES.get(words[0], "1") if "VALUE" in words else "2" * (words == ["--ddp"])
        for flag in set(words) - {"VALUE"}:
            if why := refusal(f"{flag} {value}"):
                assert re.fullmatch(r"--\S+ is not supported: .*\b([Uu]se|set) .*", why)
                joined = f"{flag}=1e-2" if flag.startswith("--") else flag
                assert {refusal(line) for line in (flag, f"{flag} 1e-2", joined, f"{flag} --fast")} == {why}


def test_a_refusal_is_one_line_and_exit_code_2_even_with_no_suite(cli):
    refused = cli("run", "--ci", "--tolerance", "1e-2")
    assert (refused.code, len(refused.stderr.splitlines())) == (2, 1)
    assert "error_ratio" in refused.stderr


@pytest.mark.parametrize("line", ["--ddp", "--ddp --multiprocess"])
def test_ddp_without_a_number_says_what_to_use(line):
    with pytest.raises(UserError, match="Use --ddp N"):
        upstream_flags.Command("run", params=run.params).make_context("run", line.split())


def test_a_batch_size_file_is_read_as_people_save_it(tmp_path):
    (tmp_path / "sizes.csv").write_bytes(b"\xef\xbb\xbfResNet18;4\r\n\r\nvgg16; 2\r\n")
    assert options(f"--batch-size-file {tmp_path}/sizes.csv").selection.batch_sizes == {
        "resnet18": 4,
        "vgg16": 2,
    }


@pytest.mark.slow
def test_a_loop_over_only_adds_rows_to_the_output_and_spares_other_files(cli, tmp_path):
    line = "run", "--accuracy", "--backend=eager", "--output", "a.csv", "--only"
    for name in ("cnn", "broken_in_two"):
        assert cli(*line, f"{TESTS}/models/probes.py:{name}").code == 0
        (tmp_path / "run").rename(tmp_path / name)
    rows = read_csv(tmp_path / "a.csv")
    assert list(rows[0])[:4] == ["dev", "name", "batch_size", "accuracy"]
    assert [(row["accuracy"], row["graph_breaks"]) for row in rows] == [("pass", "0"), ("pass", "1")]
    (tmp_path / "a.csv").write_text("my notes")
    assert "not a result file" in cli(*line, "resnet18").stderr
    assert (tmp_path / "a.csv").read_text() == "my notes"
