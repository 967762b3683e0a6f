"""Reads CSV files as people save and type them, or refuses them with the file, the line and the cause."""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from compilebench.errors import UserError
from compilebench.runs.spreadsheets import unguarded

LARGEST_TABLE = 2**26
LARGEST_NUMBER = 1e30
DELIMITERS = ",;\t"
NO_FIGURE = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
NUMBERS = {  # by decimal mark
    mark: re.compile(
        rf"\+?([1-9]\d{{0,2}}([{other}\s'\u2019]\d{{3}})+|\d+|(?=[{mark}]\d))([{mark}]\d*)?(e[+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
# A row before the delimiter is known. A line break ends it, unless that is inside a well quoted cell.
ROW = re.compile(rf'(?:(?<![^{DELIMITERS}\n]) *+"(?:[^"]++|"")*+"(?![^{DELIMITERS}\n])|.)*+\n?')


@dataclass(frozen=True)
class Line:
    """A row. Its cells are under their headings as `word` spells them."""

    path: Path
    position: int
    cells: dict[str, str]
    short: bool  # it ended before the header did
    decimal_mark: str  # the file's, if it shows one

    def error(self, cause: str) -> UserError:
        return _error(self.path, self.position, cause)

    def text(self, column: str) -> str:
        if not self.cells[column]:
            raise self.error(f"{column} is empty.")
        return self.cells[column]

    def number(self, column: str) -> float | None:
        """Never negative. None if the cell is empty, or there is no such column."""
        text = self.cells.get(column, "")
        if text.lower() in NO_FIGURE:
            return None
        readings = _readings(text)
        if not readings:
            raise self.error(f"{column} is {text!r}, which is not a number of zero or more.")
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        if self.decimal_mark:
            return readings[self.decimal_mark]
        low, high = sorted(readings.values())
        raise self.error(
            f"{column} is {text!r}, which could be {low:g} or {high:g}. Write {low:.4f} or {high:g}."
        )

    def count(self, column: str) -> int | None:
        value = self.number(column)
        if value is not None and not value.is_integer():
            raise self.error(f"{column} is {self.cells[column]!r}, which is not a whole number.")
        return None if value is None else int(value)


@dataclass(frozen=True)
class Table:
    layout: Sequence[str]  # which of those asked for it has
    headings: dict[str, str]  # each column's, as typed
    lines: list[Line]
    title: str = ""  # whatever stands above the header
    delimiter: str = ","

    def by(self, column: str) -> dict[str, Line]:
        """The rows under a column that must be filled and must not repeat."""
        found: dict[str, Line] = {}
        for line in self.lines:
            if (first := found.setdefault(line.text(column), line)) is not line:
                raise line.error(f"{line.text(column)} is on line {first.position} too. Keep one of them.")
        return found

    def require_whole_rows(self) -> None:
        for line in self.lines:
            if line.short:
                raise line.error("this row has fewer cells than the header. Was the file cut off?")


def word(text: str) -> str:
    """One spelling for `Graph breaks`, `GRAPH-BREAKS` and `graph_breaks`."""
    return re.sub(r"[\s_-]+", "_", text.strip().casefold())


def read_table(path: Path, *layouts: Sequence[str], header_optional: bool = False) -> Table:
    """Each layout lists the columns of one kind of file. A file without a header has the first layout."""
    content = _text(path)
    physical = io.StringIO(content).readlines()
    headers = (
        (start, delimiter, layout)
        for start, delimiter, cells in _splits(content, DELIMITERS)
        for layout in layouts
        if set(map(word, cells)).issuperset(layout)
    )
    if found := next(headers, None):
        start, delimiter, layout = found
        (_, header), *records = _records(path, physical, start, delimiter)
    elif header_optional:
        layout, header = layouts[0], list(layouts[0])
        splits = _splits(content, DELIMITERS[::-1])  # the comma is last, since it may be a decimal mark
        start, delimiter, _ = next((s for s in splits if sum(map(bool, s[2])) >= len(layout)), (0, ",", []))
        records = list(_records(path, physical, start, delimiter))
    else:
        wanted = ", or ".join(" and ".join(layout) for layout in layouts)
        raise UserError(f"{path} has no header row with the columns {wanted}.")

    columns = [word(heading) or f"column {index}" for index, heading in enumerate(header, 1)]
    if repeated := [column for column, times in Counter(columns).items() if times > 1]:
        raise _error(path, start + 1, f"the column {repeated[0]} is there twice.")
    title = "".join(physical[:start])
    for above, _, row in _splits(title, delimiter):
        cells = dict(zip(columns, row, strict=False))
        if len(cells) >= min(3, len(columns)) and all(cells.get(column) for column in layout):
            raise _error(
                path, above + 1, f"this looks like a row, but the header is below it, on line {start + 1}."
            )

    named = max(index for index, heading in enumerate(header, 1) if heading)
    mark = _decimal_mark(records, delimiter)
    lines = []
    for position, row in records:
        if any(row[named:]):
            advice = f"Put quotes around a cell that has a {delimiter!r} in it."
            raise _error(path, position, f"this row has more cells than the {named} columns. {advice}")
        if row != header:  # as where files were joined
            cells = dict(zip(columns[:named], row + [""] * named, strict=False))
            lines.append(Line(path, position, cells, len(row) < named, mark))
    headings = dict(zip(columns[:named], header, strict=False))
    return Table(layout, headings, lines, title, delimiter)


def _text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(LARGEST_TABLE + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    if len(text) > LARGEST_TABLE:
        raise UserError(f"{path} is over {LARGEST_TABLE >> 20} MiB, which is too large for a table.")
    return text


def _splits(content: str, delimiters: str) -> Iterator[tuple[int, str, list[str]]]:
    """Each row as each delimiter would split it, with the number of lines above it."""
    above = 0
    for match in ROW.finditer(content):
        for delimiter in delimiters:
            with contextlib.suppress(csv.Error):
                cells = next(csv.reader([match[0]], delimiter=delimiter, skipinitialspace=True))
                yield above, delimiter, [cell.strip() for cell in cells]
        above += match[0].count("\n")


def _records(path: Path, physical: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line on which it starts."""
    # Strict, or an unclosed quote would swallow the rest of the file.
    reader = csv.reader(physical[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    position = start + 1
    try:
        for record in reader:
            if any(row := [unguarded(cell.strip()) for cell in record]):
                yield position, row
            position = start + reader.line_num + 1
    except csv.Error as error:
        raise _error(path, position, f"this is not valid CSV ({error}). Check its quotes.") from None


def _readings(text: str) -> dict[str, float]:
    """What `text` means under each decimal mark that makes it a number."""
    values = {
        mark: float(re.sub(rf"[^\de+{mark}-]", "", text.lower()).replace(",", "."))
        for mark, pattern in NUMBERS.items()
        if pattern.fullmatch(text.lower())
    }
    return {
        mark: value
        for mark, value in values.items()
        if not value or 1 / LARGEST_NUMBER < value < LARGEST_NUMBER
    }


def _decimal_mark(records: list[tuple[int, list[str]]], delimiter: str) -> str:
    """The mark in the numbers that can be read only one way."""
    readings = (_readings(cell) for _, row in records for cell in row if "." in cell or "," in cell)
    marks = {mark for found in readings if len(found) == 1 for mark in found}
    if not marks and delimiter == "," and not any("," in cell for _, row in records for cell in row):
        return "."
    return marks.pop() if len(marks) == 1 else ""


def _error(path: Path, position: int, cause: str) -> UserError:
    return UserError(f"{path}, line {position}: {cause}")
