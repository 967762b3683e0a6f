"""Prints a table of thousands of rows as Rich would, but quickly.

Rich chooses the widths, and draws the headings and any row that must be folded or cut.
The other rows only need padding.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType
from rich.measure import Measurement
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

GAP = "  "


class Styled(NamedTuple):
    text: str
    style: str = ""


class Column(NamedTuple):
    heading: str
    folds: bool = True
    is_figure: bool = False  # it is aligned to the right


class Grid(NamedTuple):
    columns: Sequence[Column]
    rows: Sequence[Sequence[Styled]]


@dataclass
class _Ruler:
    """A blank cell that asks for the room of its column's widest, and notes how much it is given."""

    wanted: int
    given: int = -1

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(self.wanted, self.wanted)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        self.given = options.max_width
        yield Segment.line()


def print_grid(out: Console, grid: Grid) -> None:
    columns, rows = grid
    texts = [{column.heading, *(row[index].text for row in rows)} for index, column in enumerate(columns)]
    widths = [{text: _width(text) for text in column} for column in texts]
    rulers = [_Ruler(max(column.values())) for column in widths]
    drawn = _drawn(out, columns, [], rulers)
    padded = list(map(_padded, columns, widths, rulers))

    misfits = [(index, texts[index] - column.keys()) for index, column in enumerate(padded)]
    misfits = [(index, found) for index, found in misfits if found]

    def fits(row: Sequence[Styled]) -> bool:
        return not misfits or not any(row[index].text in found for index, found in misfits)

    for fit, group in itertools.groupby(rows, fits):
        some = list(group)
        drawn += segments(out, _parts(some, padded)) if fit else _drawn(out, columns, some, rulers)
    out.print(Segments(drawn), crop=False)


def segments(out: Console, parts: Iterable[tuple[str, str]]) -> list[Segment]:
    """From texts with their styles. Neighbours without a style are joined, since Rich is slow over each."""
    found, plain, has_styles = [], list[str](), out.color_system is not None
    for text, style in parts:
        if style and has_styles:
            found += [Segment("".join(plain)), Segment(text, out.get_style(style))]
            plain = []
        else:
            plain.append(text)
    return [*found, Segment("".join(plain))]


def _width(text: str) -> int:
    return cell_len(text) if text.isprintable() else max(map(cell_len, text.splitlines()))


def _padded(column: Column, widths: dict[str, int], ruler: _Ruler) -> dict[str, str]:
    """Each text that fits on one line of the column, with the spaces that fill that line."""
    room = ruler.given
    fitting = (text for text, width in widths.items() if width <= room and text.isprintable())
    if column.is_figure:
        return {text: " " * (room - cell_len(text.rstrip())) + text.rstrip() for text in fitting}
    return {text: text + " " * (room - widths[text]) for text in fitting}


def _parts(rows: Iterable[Sequence[Styled]], padded: list[dict[str, str]]) -> Iterator[tuple[str, str]]:
    ends = [*[(GAP, "")] * (len(padded) - 1), ("\n", "")]
    for row in rows:
        for (text, style), column, end in zip(row, padded, ends, strict=True):
            yield column[text], style
            yield end


def _drawn(
    out: Console, columns: Sequence[Column], rows: list[Sequence[Styled]], rulers: Sequence[RenderableType]
) -> list[Segment]:
    """These rows as they would be in the whole table, or its headings if there are none."""
    table = Table(box=None, pad_edge=False, header_style="bold", show_header=not rows)
    for heading, folds, is_figure in columns:
        table.add_column(
            Text(heading),
            justify="right" if is_figure else "left",
            overflow="fold" if folds else "ellipsis",
            no_wrap=not folds,
        )
    for row in rows:
        table.add_row(*(Text(*cell) for cell in row))
    table.add_row(*rulers)
    *lines, _ = out.render_lines(table, pad=False, new_lines=True)
    return [segment for line in lines for segment in line]
