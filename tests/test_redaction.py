"""No secret reaches the run folder, at any moment."""

import json
import os
import signal
import tempfile
from pathlib import Path
from unittest import mock

import psutil
import pytest
from conftest import COMMAND, UNRULY, repeated, stored_text, until
from hypothesis import given
from hypothesis import strategies as st

TOKEN, KEY = "hf_abcdef0123456789", "-----BEGIN\nMIIEv'QIBé\n\"x\n-----END"
SECRETS = {"HUB_TOKEN": TOKEN, "DEPLOY_KEY": KEY}


def leaks(folder):
    text = stored_text(folder)
    return [part for part in (TOKEN, "MIIEv") if part in text]


@pytest.mark.parametrize("victim", ["supervisor", "fork server"])
def test_a_killed_sweep_leaves_a_log_but_no_secret_and_no_daemon(victim, tmp_path):
    models = repeated("--model", UNRULY, "crashes_and_leaves_a_daemon", "tells_secrets_and_waits")
    command = [*COMMAND, "run", *models, "--backend=eager", "--accuracy", "--jobs=1", "--out=run"]
    sweep = psutil.Popen(command, cwd=tmp_path, env=os.environ | SECRETS)

    def lives(name):
        return psutil.pid_exists(int((tmp_path / f"{name}.pid").read_text()))

    try:
        until(lambda: any("told" in log.read_text() for log in tmp_path.glob("run/logs/*")))
        assert (leaks(tmp_path / "run"), lives("crashed"), lives("waiting")) == ([], False, True)
        if victim == "fork server":
            sweep.children()[0].kill()
            sweep.send_signal(signal.SIGTERM)
            sweep.wait()
    finally:
        if sweep.poll() is None:
            sweep.kill()
            sweep.wait()
    until(lambda: not lives("waiting"))
    assert not leaks(tmp_path / "run")
    assert "token <$HUB_TOKEN> <$DEPLOY_KEY>" in next(tmp_path.glob("run/logs/*tells*")).read_text()


def test_a_secret_in_a_key_reaches_neither_a_result_nor_a_trace(cli):
    backends = "--backend=eager", f"--backend={UNRULY}:doubles"
    run = cli("run", f"--model={UNRULY}:has_a_secret_key", *backends, "--export-profiler-trace", **SECRETS)
    assert [row["status"] for row in run.rows] == ["pass", "fail_accuracy"]
    assert not leaks(run.out)
    assert "<$HUB_TOKEN>" in str(json.loads(next(run.out.glob("traces/*.eager.json")).read_text()))


FORMS = [TOKEN, KEY, repr(KEY), json.dumps(KEY), repr(KEY.encode()), "db://me:hunter2@host"]


@given(st.lists(st.sampled_from([*FORMS, "hf_a", " ", "\n", "é", "-"])), st.integers(1, 40))
def test_a_stream_is_redacted_as_a_whole_however_it_is_cut(parts, size):
    from compilebench.sweep.relay import Relay
    from compilebench.text import redact

    text = "".join(parts) + "."
    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ, SECRETS):
        relay, raw = Relay(Path(name, "raw"), Path(name, "log")), text.encode()
        with Path(name, "raw").open("ab", buffering=0) as file:
            for start in range(0, len(raw), size):
                file.write(raw[start : start + size])
                relay.advance()
        relay.finish()
        assert (log := Path(name, "log").read_text()) == redact(text)
    assert not [part for part in (TOKEN, "MIIEv", "hunter2") if part in log]


def test_a_result_keeps_its_identity_and_its_status(monkeypatch):
    from compilebench.records.case import Case
    from compilebench.records.result import Mismatch, Result, Status, Work
    from compilebench.system.redaction import Secrets

    for name, value in {"A_TOKEN": TOKEN, "B_TOKEN": "accuracy", "C_TOKEN": "output"}.items():
        monkeypatch.setenv(name, value)
    result = Result(
        case=Case(suite="s", name="output"),
        status=Status.FAIL_ACCURACY,
        wrong=Mismatch(role="output", name=TOKEN, call=0, test="rms"),
        work=Work(flops=1, by_module={TOKEN: 1}),
    )
    stored = Secrets().redact_record(result).model_dump_json()
    assert stored == result.model_dump_json().replace(TOKEN, "<$A_TOKEN>")


DOTENV = """
import os

def build():
    os.environ["GITHUB_PAT"] = "".join(reversed("terces-yrev"))
    print("using", os.environ["GITHUB_PAT"], flush=True)
    os.abort()
"""


def test_a_secret_that_the_model_sets_itself_stays_out_of_the_run(cli, tmp_path):
    (tmp_path / "net.py").write_text(DOTENV)
    run = cli("run", "--model", "net.py:build", "--backend", "eager", "--accuracy")
    stored = stored_text(run.out)
    assert "using <$GITHUB_PAT>" in stored
    assert "very-secret" not in stored
