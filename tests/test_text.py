"""Text that comes from users: sizes, secrets, control characters and formulas."""

import csv
import io

import pytest
from conftest import TESTS
from hypothesis import given
from hypothesis import strategies as st

from compilebench.cli.run_options import parse_size
from compilebench.records.result import Status
from compilebench.runs import folder
from compilebench.runs.spreadsheets import spreadsheets
from compilebench.text import one_line, redact


@given(
    st.integers(1, 999),
    st.sampled_from("MGT"),
    st.sampled_from(["", "B", "iB"]),
    st.booleans(),
    st.booleans(),
)
def test_sizes_parse_however_they_are_spelt(number, unit, suffix, spaced, lower):
    text = f"{number}{' ' * spaced}{unit}{suffix}"
    assert parse_size(text.lower() if lower else text) == number << {"M": 20, "G": 30, "T": 40}[unit]


@pytest.mark.parametrize("text", ["", "G", "-4G", "4", "0G", "4X", "1,5G", "4G4"])
def test_other_sizes_are_refused(text):
    with pytest.raises(ValueError, match="like 4G"):
        parse_size(text)


def test_secrets_are_redacted_and_other_variables_are_not(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s3cr3tvalue")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "disabled")
    text = "s3cr3tvalue disabled redis://me:hunter2@host/0"
    assert redact(text) == "<$AWS_SECRET_ACCESS_KEY> disabled redis://<credentials>@host/0"


@given(st.sampled_from(["", "=", "+", "-", "@"]), st.text())
def test_any_reason_is_one_cell_of_text(start, text):
    run = folder.read(TESTS / "data" / "format-1")
    result, reason = run.results[0], one_line(start + text)
    run.finished[result.case.id] = result.model_copy(update={"status": Status.FAIL_TO_RUN, "reason": reason})
    table = spreadsheets(run)["results.csv"]
    cell = next(csv.DictReader(io.StringIO(table)))["reason"]
    assert len(table.splitlines()) == 3
    assert cell in (reason, f"'{reason}")
    assert not cell.startswith(("=", "+", "-", "@"))
