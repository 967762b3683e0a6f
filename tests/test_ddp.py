from conftest import TESTS, repeated

NARROW = TESTS / "faults" / "narrow.py"


def test_every_rank_is_checked_and_a_dead_one_gives_a_row(cli):
    faults = repeated("--backend", NARROW, "halves_gradients_on_rank_1", "kills_rank_1")
    outcome = cli(
        "run",
        "--model",
        f"{NARROW}:gated",
        "--ddp",
        "2",
        "--backend",
        "aot_eager",
        *faults,
        "--timeout",
        "120",
    )
    right, halved, killed = (
        outcome.by("backend")[name] for name in ("aot_eager", "halves_gradients_on_rank_1", "kills_rank_1")
    )
    assert (right["status"], right["mode"]) == ("pass", "training")
    assert 0 < float(right["compiled_p50_ms"]) <= float(right["compiled_p95_ms"])
    assert "--ddp 2" in right["repro"]
    assert halved["status"] == "fail_accuracy"
    assert "gradient of" in halved["reason"]
    assert killed["status"] == "crash"
    assert "rank 1 died of signal 9" in killed["reason"]
