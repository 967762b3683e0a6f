"""compilebench list"""

from pathlib import Path

import click

from compilebench.catalog.suites import EVERY_SUITE
from compilebench.records.options import SOURCE_DIR_FLAG, SOURCE_DIR_NOUN, Options, Selection
from compilebench.text import printable

HEADINGS = ("suite", "model", "kind", "CPU batch", "GPU batch", "--fast batch", "cost s", "--fast variant")


@click.command("list")
@click.option("--suite", "suites", multiple=True, metavar="SUITE", help="Default: every installed suite.")
@click.option(SOURCE_DIR_FLAG, "source_dir", metavar="PATH", help=f"List this {SOURCE_DIR_NOUN}'s models.")
@click.option("--fast", is_flag=True, help="Only the models that --fast runs.")
@click.option("--zoo", is_flag=True, help="Every architecture that timm or transformers has.")
@click.option("--names", is_flag=True, help="One model name a line.")
def list_models(suites: tuple[str, ...], source_dir: str | None, fast: bool, zoo: bool, names: bool) -> None:
    """List the models in the catalogs."""
    from compilebench.sweep import plan

    selection = Selection(suites=suites or (EVERY_SUITE,), source_dir=source_dir, zoo=zoo)
    found = plan.suites_for(selection)
    if plan.zoos_among(found, selection):  # only these need torch
        from compilebench.sweep.request import Request
        from compilebench.sweep.session import start_up

        with start_up(Request.of(Options(selection=selection), str(Path.cwd()))) as session:
            found = session.request.suites
    rows = [HEADINGS]
    for suite in found:
        for name, entry in suite.catalog.models.items():
            slow = plan.why_not_fast(suite, name)
            if not (fast and slow):
                cpu, gpu, small = map(str, entry.batch.model_dump().values() if entry.batch else ["own"] * 3)
                costs = "skipped" if slow else small, f"{entry.cost_s:g}"
                rows.append((suite.name, name, entry.kind, cpu, gpu, *costs, entry.fast_variant))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows[1:] if names else rows:
        click.echo(printable(row[1] if names else "  ".join(map(str.ljust, row, widths)).rstrip()))
