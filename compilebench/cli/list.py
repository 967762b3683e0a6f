"""compilebench list"""

import click

from compilebench.options import Selection

HEADINGS = ("suite", "model", "kind", "CPU batch", "GPU batch", "--fast batch", "cost s")


@click.command("list")
@click.option("--suite", "suites", multiple=True, metavar="SUITE", help="Default: every installed suite.")
@click.option("--fast", is_flag=True, help="Only the models that --fast runs.")
@click.option("--names", is_flag=True, help="One model name a line.")
def list_models(suites: tuple[str, ...], fast: bool, names: bool) -> None:
    """List the models in the catalogs."""
    from compilebench.sweep import plan

    selection = Selection(suites=suites, fast=True)
    rows = [HEADINGS]
    for choice in plan.choose(selection, plan.suites_for(selection)):
        if choice.suite and not (fast and choice.skip):
            entry = choice.suite.catalog.models[choice.name]
            sizes = (
                str(entry.batch.cpu),
                str(entry.batch.gpu),
                "skipped" if choice.skip else str(entry.batch.fast),
            )
            rows.append((choice.suite.name, choice.name, entry.kind, *sizes, f"{entry.cost_s:g}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows[1:] if names else rows:
        click.echo(row[1] if names else "  ".join(map(str.ljust, row, widths)).rstrip())
