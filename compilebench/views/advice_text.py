"""Advice as lines of text, and the name of the model that it is for."""

from collections.abc import Iterator

from compilebench.analysis.advice import CHOICES, Advice, advise
from compilebench.records.case import USER_SUITE
from compilebench.runs.folder import Run
from compilebench.views import matrix


def advice_of(run: Run) -> list[Advice]:
    """For the user's own models, and for any other that was compiled in several ways."""
    if run.manifest.options.settings.accuracy:
        return []
    has_choices = any(name in CHOICES for name in matrix.varied_axes(run))
    return advise(result for result in run.results if has_choices or result.case.suite == USER_SUITE)


def subject(advice: Advice, run: Run) -> str:
    names = [name for name in matrix.varied_axes(run) if name not in CHOICES]
    return matrix.label(advice.results[0].case, names, run)


def advice_lines(advice: Advice) -> Iterator[str]:
    """Those that follow the headline."""
    yield from (f"    {line}" for line in advice.code.splitlines())
    yield from (f"  {line}" for line in advice.details)
