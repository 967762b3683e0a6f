"""A diagnosis as a bug report in Markdown."""

from collections.abc import Iterator

from compilebench.records.environment import Environment
from compilebench.records.failures import message
from compilebench.records.protocol import MODEL_COPY, SCRIPT, TENSORS
from compilebench.text import redact
from compilebench.triage import diagnosis as headings
from compilebench.triage.diagnosis import Diagnosis
from compilebench.views.detail import environment_lines
from compilebench.views.markup import code, fenced
from compilebench.views.triage_findings import ATEN

LONGEST_QUOTED = 25_000  # characters, so that two files fit in a GitHub issue
LONGEST_TITLE = 100
WHERE = (
    headings.CONFIRMED,
    headings.STAGE,
    headings.CAUSE,
    headings.PLACE,
    headings.OPERATOR,
    ATEN,
    headings.BATCH,
)


def markdown(diagnosis: Diagnosis, environment: Environment, command: str) -> str:
    return redact("\n\n".join(_blocks(diagnosis, environment, command))) + "\n"


def _blocks(diagnosis: Diagnosis, environment: Environment, command: str) -> Iterator[str]:
    result, conclusions = diagnosis.result, diagnosis.conclusions
    cause = " in " + ", ".join(map(code, dict.fromkeys(diagnosis.cause))) if diagnosis.cause else ""
    yield f"# {code(result.status)}{cause}: {code(message(result.reason)[:LONGEST_TITLE])}"
    yield "## What happens"
    yield fenced(f"{result.case.id}\n{result}")
    if diagnosis.alike:
        yield "These raised the same:"
        yield fenced("\n".join(other.case.id for other in diagnosis.alike))
    yield "## Where"
    yield "\n".join(
        f"- {name.capitalize()}: {code(conclusions[name])}" for name in WHERE if name in conclusions
    )
    yield "## To reproduce"
    if diagnosis.script_output is None:
        yield f"Script: {code(conclusions.get(headings.SCRIPT, 'none'))}. With compilebench:"
        yield fenced(command, "sh")
        if diagnosis.log_tail:
            yield fenced(diagnosis.log_tail)
    else:
        yield f"`python {SCRIPT}` needs `{TENSORS}`, and exits with 1 while the fault is there. It printed:"
        yield fenced(diagnosis.script_output)
        for file in (diagnosis.folder / name for name in (SCRIPT, MODEL_COPY)):
            if file.exists():
                text = file.read_text(encoding="utf-8", errors="replace")
                fits = len(text) <= LONGEST_QUOTED
                yield (
                    f"`{file.name}`:\n\n{fenced(text, 'python')}"
                    if fits
                    else f"`{file.name}` is too long to quote."
                )
    if diagnosis.workaround_code:
        yield "## Workaround"
        yield code(conclusions[headings.WORKAROUND])
        yield fenced(diagnosis.workaround_code, "python")
    yield "## Versions"
    yield fenced("\n".join(environment_lines(environment)))
