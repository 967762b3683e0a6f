"""A command whose --help lists its options under headings."""

from collections.abc import Sequence
from typing import Any

import click

from compilebench.cli import upstream_flags


class Command(upstream_flags.Command):
    def __init__(self, *args: Any, sections: dict[str, list[click.Option]], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sections = sections
        self.params += [option for options in sections.values() for option in options]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        listed = [option for options in self._sections.values() for option in options]
        others = [each for each in self.get_params(ctx) if each not in listed]
        sections: dict[str, Sequence[click.Parameter]] = {**self._sections, "Other options": others}
        for heading, options in sections.items():
            with formatter.section(heading):
                formatter.write_dl([record for each in options if (record := each.get_help_record(ctx))])
