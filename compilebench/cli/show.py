"""compilebench show"""

from pathlib import Path

import click

from compilebench.runs import collector


@click.command()
@click.argument("path", metavar="RUN", type=click.Path(path_type=Path))
@click.argument("case", required=False)
@collector.paused()
def show(path: Path, case: str | None) -> None:
    """Show a run, or all that is known of one case.

    CASE is a case id, a model's name, or any part of an id.
    """
    from compilebench.runs import folder
    from compilebench.views import advice_text, detail, terminal
    from compilebench.views.triage_findings import triaged

    run = folder.read(path)
    console = terminal.console()
    if case is None:
        terminal.say(console, "\n".join(detail.environment_lines(run.manifest.environment)))
        terminal.print_summary(console, run)
        return
    matches = run.matching(case)
    found = triaged(run)
    texts = ("\n".join(detail.case_lines(result, run, found.get(result.case.id))) for result in matches)
    terminal.say(console, "\n\n".join(texts))
    shown = {result.case.id for result in matches}
    for advice in advice_text.advice_of(run):
        if any(result.case.id in shown for result in advice.results):
            console.print()
            terminal.print_advice(console, advice, run)
