"""Files of class names, and what any list of classes must be."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import zip_longest
from pathlib import Path

from lftl.errors import LftlError, raise_first, shortened
from lftl.utils.limits import MAX_CLASSES, check_limit
from lftl.utils.text import parse_json, read_text

MAX_CLASS_LETTERS = 1000
MAX_CLASS_LIST_BYTES = 50_000_000
_NUMBERED = re.compile(r'(\d{1,9})(?:\.0)?"?(?:\s*[,;:|]|\s)\s*"?(.+)')
_INDEX = re.compile(r"[0-9]{1,9}(\.0)?")
_NAME = re.compile(r"(class|label)?[ _]?name|class|label", re.IGNORECASE)
_SEPARATORS, _PADDING, _MOST_TITLE_LINES = "\t;|,", ' \t,;"', 50
_UNSTORABLE = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
_RAW_BYTES = re.compile("[\udc80-\udcff]")


def class_names(classes: object) -> list[str]:
    """From a file, or from names in Python."""
    if isinstance(classes, str | Path):
        return read_class_list(Path(classes).expanduser())
    if isinstance(classes, Mapping | Set) or not isinstance(classes, Iterable):
        raise LftlError("The classes must be a file, or a list of names in the outputs' order.")
    return [str(name) for name in classes]


def read_class_list(path: Path) -> list[str]:
    """A name on each line, with or without its index; or a JSON list or mapping."""
    text = unicodedata.normalize("NFC", read_text(path, MAX_CLASS_LIST_BYTES).strip())
    if _RAW_BYTES.search(text):
        raise LftlError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    is_json = text.startswith(("[", "{")) or path.suffix.lower() == ".json"
    names = _from_json(path, text) if is_json else _from_lines(path, text)
    if len(names) < 2:
        raise LftlError(f"{path} must name at least 2 classes, one on each line.")
    check_classes(path, names)
    return names


def check_classes(holder: object, names: Sequence[str]) -> None:
    check_limit(holder, len(names), MAX_CLASSES, "classes")
    raise_first(
        f"{holder} has class names that are not text of 1 to {MAX_CLASS_LETTERS:,} characters",
        (
            repr(shortened(name))
            for name in names
            if not 0 < len(name) <= MAX_CLASS_LETTERS or _UNSTORABLE.search(name)
        ),
    )


def _from_lines(path: Path, text: str) -> list[str]:
    lines = [line for line in map(str.strip, text.split("\n")) if line.strip(_PADDING)]
    lines = [line for line in lines if not line.lstrip('"').startswith("# ")]
    for separator in _SEPARATORS:
        if names := _from_table(path, lines, separator):
            return names
    lines = [line.strip(_PADDING) for line in lines]
    numbered = {int(m[1]): m[2] for line in lines if (m := _NUMBERED.fullmatch(line))}
    # In "0 mm", "1 mm" the numbers are part of the names.
    if numbered.keys() == set(range(len(lines))) and 2 * len(set(numbered.values())) > len(lines):
        return [numbered[index] for index in range(len(lines))]
    return lines


def _from_table(path: Path, lines: list[str], separator: str) -> list[str] | None:
    """The names if these lines are a table with a column of whole numbers, in any place."""
    if sum(separator in line for line in lines) < 2:
        return None
    check_limit(path, len(lines), MAX_CLASSES + _MOST_TITLE_LINES, "classes")
    rows = [_cells(line, separator) for line in lines]
    numbered = [
        at for at, row in enumerate(rows) if len(row) > 1 and any(map(_INDEX.fullmatch, row))
    ]
    if len(numbered) < 2 or 2 * len(numbered) < len(rows) - numbered[0]:
        return None
    header, rows = rows[numbered[0] - 1] if numbered[0] else [], rows[numbered[0] :]
    columns = list(zip_longest(*rows, fillvalue=""))
    numbers = [column for column in columns if all(map(_INDEX.fullmatch, column))]
    places = [[int(float(cell)) for cell in column] for column in numbers]
    order = next((place for place in places if sorted(place) == list(range(len(rows)))), None)
    if order is None:
        found = [{int(float(c)) for c in column if _INDEX.fullmatch(c)} for column in columns]
        missing = min((set(range(len(rows))) - indices for indices in found), key=len)
        raise LftlError(
            f"{path} has {len(rows)} rows, but none with the index {min(missing, default=0)}. "
            "Number every class from 0, in the order of the logits, or give the names alone."
        )
    others = [column for column in columns if column is not numbers[places.index(order)]]
    named = [c for c, title in zip(columns, header, strict=False) if _NAME.fullmatch(title)]
    texts = [column for column in others if column not in numbers]
    choices = next(filter(None, ([c for c in named if c in others], texts, others)))
    if len(choices) > 1 or (len(header) > 1 and choices[0] not in named + texts):
        raise LftlError(f"{path} has no clear column of names. Head the right one `name`.")
    return [name for _, name in sorted(zip(order, choices[0], strict=True))]


def _cells(line: str, separator: str) -> list[str]:
    check_limit("A line of the class list", len(line), 10 * MAX_CLASS_LETTERS, "characters")
    cells = next(csv.reader([line.rstrip(separator)], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _from_json(path: Path, text: str) -> list[str]:
    try:
        content = parse_json(text)
        if isinstance(content, dict):
            if all(isinstance(index, int) for index in content.values()):  # as in class_to_idx
                content = {str(index): name for name, index in content.items()}
            content = [content[str(index)] for index in range(len(content))]
        if not isinstance(content, list) or not all(
            isinstance(n, str | int | float) for n in content
        ):
            raise ValueError("it holds something other than names")
        return [str(name) for name in content]
    except (ValueError, KeyError, RecursionError) as error:
        raise LftlError(
            f"{path} must be a JSON list of names, or pair names with indices from 0 ({error})."
        ) from None
