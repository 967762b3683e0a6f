import io
import random

import pytest
from rich.console import Console
from rich.table import Table
from rich.text import Text

from compilebench.views import terminal
from compilebench.views.grid import Column, Grid, Styled, print_grid

WORDS = ("a", "7.6 ", "resnet18", "模型", "e\u0301", "two words", "[bold]", "x" * 30, "", "a\tb", "up\ndown")
STYLES = ("", "", "green", "bold red")


def console(width, is_terminal):
    colours = "standard" if is_terminal else None
    return Console(file=io.StringIO(), width=width, force_terminal=is_terminal, color_system=colours)


@pytest.mark.parametrize("is_terminal", [False, True])
@pytest.mark.parametrize("width", [8, 40, 80, 1000])
def test_a_grid_is_what_rich_would_draw(width, is_terminal):
    rng = random.Random(width)
    for _ in range(25):
        columns = [Column("model"), Column("status", False), Column("error\nratio", False, True)]
        rows = [
            [Styled("".join(rng.choices(WORDS, k=rng.randint(1, 2))), rng.choice(STYLES)) for _ in columns]
            for _ in range(rng.randrange(6))
        ]
        table = Table(box=None, pad_edge=False, header_style="bold")
        table.add_column("model", overflow="fold")
        table.add_column("status", no_wrap=True)
        table.add_column("error\nratio", no_wrap=True, justify="right")
        for row in rows:
            table.add_row(*(Text(*cell) for cell in row))
        ours, theirs = console(width, is_terminal), console(width, is_terminal)
        print_grid(ours, Grid(columns, rows))
        theirs.print(table)
        assert ours.file.getvalue() == theirs.file.getvalue()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_many_lines_are_said_as_each_would_be(is_terminal):
    ours, theirs = console(20, is_terminal), console(20, is_terminal)
    texts = [f" {word}\x1b[31m" for word in WORDS]
    terminal.say_each(ours, [*([Styled("note", "yellow"), text] for text in texts), []])
    for text in texts:
        terminal.say(theirs, Text("note", "yellow"), text)
    theirs.print()
    assert ours.file.getvalue() == theirs.file.getvalue()
