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


def test_a_batch_size_file_is_read_as_people_save_it(tmp_path):
    (tmp_path / "sizes.csv").write_bytes(b"\xef\xbb\xbfResNet18;4\r\n\r\nvgg16; 2\r\n")
    assert options(f"--batch-size-file {tmp_path}/sizes.csv").selection.batch_sizes == {
        "resnet18": 4,
        "vgg16": 2,
    }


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
