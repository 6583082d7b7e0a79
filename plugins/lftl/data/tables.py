"""CSV as spreadsheets read and write it."""

import csv
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from lftl.data.text import MAX_TEXT_BYTES, read_text
from lftl.errors import LftlError

_SEPARATORS = ",;\t|"
_HEADER_LINES = 50
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_table(out: TextIO, header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([_cell(value) for value in row] for row in rows)


def _cell(value: str | float) -> str:
    if not isinstance(value, str):
        return "" if math.isnan(value) else f"{value:.6g}"
    return f"'{value}" if value.startswith(_FORMULA_STARTS) else value


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], optional: Sequence[str] = ()
) -> list[tuple[int, list[str]]]:
    """The line number and the wanted cells of every row under the header that has any.

    `columns` gives the headings that each wanted column may have, the preferred one first.
    """
    csv.field_size_limit(MAX_TEXT_BYTES)  # Label Studio exports hold whole pictures
    lines = list(io.StringIO(read_text(path)))
    try:
        start, separator, header = _find_header(path, lines, columns)
        positions = [
            next(header.index(name) for name in names if name in header)
            for names in columns.values()
        ]
        positions += [header.index(name) if name in header else len(header) for name in optional]
        reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
        table = []
        for cells in reader:
            line = start + 1 + reader.line_num
            if any(cell.strip() for cell in cells[len(header) :]):
                raise LftlError(
                    f"{path}, line {line}: there are more cells than headings. "
                    f"Put quotes around names that hold {separator!r}."
                )
            wanted = [cells[at].strip() if at < len(cells) else "" for at in positions]
            if any(wanted) and _headings(cells) != header:  # joined files repeat the header
                table.append((line, wanted))
    except csv.Error as error:
        raise LftlError(f"{path} is not valid CSV: {error}.") from None
    return table


def _headings(cells: Sequence[str]) -> list[str]:
    return [cell.strip().lstrip("\ufeff").casefold() for cell in cells]


def _find_header(
    path: Path, lines: Sequence[str], columns: Mapping[str, Sequence[str]]
) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:_HEADER_LINES]):
        for separator in _SEPARATORS:
            header = _headings(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
            if all(any(name in header for name in names) for names in columns.values()):
                if repeated := [name for name in columns if header.count(name) > 1]:
                    raise LftlError(f"{path} has two columns headed {repeated[0]!r}. Keep one.")
                return number, separator, header
    raise LftlError(
        f"{path} has no header row with the columns {' and '.join(columns)}. "
        f"Add the line: {','.join(columns)}"
    )
