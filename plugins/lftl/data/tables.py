"""CSV as spreadsheets read and write it."""

import csv
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from lftl.errors import LftlError
from lftl.utils.limits import MAX_ROWS, check_limit
from lftl.utils.text import lines_of

MAX_CELLS = 5 * MAX_ROWS
MAX_CELL_LETTERS = 50_000_000  # Label Studio exports hold whole pictures
_SEPARATORS = ",;\t|"
_HEADER_LINES, _HEADER_LETTERS = 50, 100_000
# A name's own apostrophes count too, or `'=a` would be read back as `=a`.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


class Headings(NamedTuple):
    """What a table's two columns may be headed, preferred first."""

    keys: tuple[str, ...]
    values: tuple[str, ...]


# Label Studio's CSV has our ID under `file`, and the picture under `image`.
IMAGES_AND_LABELS = Headings(
    ("file", "image", "filename", "path", "filepath", "imagename", "imagepath"), ("label", "class")
)


class Header(NamedTuple):
    headings: Headings
    line: int
    separator: str
    width: int
    columns: tuple[int, int, int]  # of image, label and ticket; past the last for no ticket


class Row(NamedTuple):
    line: int
    image: str
    label: str
    ticket: str


def write_table(out: TextIO, header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([_cell(value) for value in row] for row in rows)


def _cell(value: str | float) -> str:
    if not isinstance(value, str):
        return "" if math.isnan(value) else f"{value:.6g}"
    return f"'{value}" if _FORMULA.match(value) else value


def _value(cell: str) -> str:
    cell = cell.strip()
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def find_header(path: Path, text: str, sought: Headings = IMAGES_AND_LABELS) -> Header | None:
    """The first line that heads both of the `sought` columns."""
    for number, line in enumerate(islice(lines_of(text), _HEADER_LINES), 1):
        for separator in _SEPARATORS:
            reader = csv.reader(
                [line[:_HEADER_LETTERS]], delimiter=separator, skipinitialspace=True
            )
            headings = [_heading(cell) for cell in next(reader)]
            images = [name for name in sought.keys if name in headings]
            labels = [name for name in sought.values if name in headings]
            if images and labels:
                wanted = (images[0], labels[0], "ticket")
                if repeated := [name for name in wanted if headings.count(name) > 1]:
                    raise LftlError(f"{path} has two columns headed {repeated[0]!r}. Keep one.")
                image, label, ticket = map([*headings, "ticket"].index, wanted)
                return Header(sought, number, separator, len(headings), (image, label, ticket))
    return None


def read_rows(path: Path, text: str, header: Header) -> Iterator[Row]:
    """Every row under the header that has an image, a label or a ticket."""
    check_limit(path, text.count(header.separator), MAX_CELLS, "cells")
    csv.field_size_limit(MAX_CELL_LETTERS)
    lines = islice(lines_of(text), header.line, None)
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    try:
        for cells in reader:
            line = header.line + reader.line_num
            if any(map(str.strip, cells[header.width :])):
                raise LftlError(
                    f"{path}, line {line}: there are more cells than headings. "
                    f"Put quotes around names that hold {header.separator!r}."
                )
            row = Row(
                line, *(_value(cells[at]) if at < len(cells) else "" for at in header.columns)
            )
            if any(row[1:]) and not _repeats_header(row, header.headings):
                yield row
    except csv.Error as error:
        raise LftlError(f"{path} is not valid CSV: {error}.") from None


def _repeats_header(row: Row, headings: Headings) -> bool:
    """As it does in files that were joined."""
    return _heading(row.label) in headings.values and _heading(row.image) in headings.keys


def _heading(cell: str) -> str:
    return re.sub(r"[\s_\ufeff-]", "", cell).casefold()
