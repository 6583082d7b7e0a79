"""Files of class names, and what any list of classes must be."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from lftl.errors import LftlError, raise_first, shortened
from lftl.utils.limits import MAX_CLASSES, check_limit
from lftl.utils.text import parse_json, read_text

MAX_CLASS_LETTERS = 1000
MAX_CLASS_LIST_BYTES = 50_000_000
_NUMBERED = re.compile(r'(\d{1,9})(?:\.0)?"?(?:\s*[,;:|]|\s)\s*"?(.+)')
_TABLE_ROW = re.compile(r'\d+(?:\.0)?"?[,;|\t]\D')  # unlike "2 euros", this is no name
_UNSTORABLE = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")


def read_class_list(path: Path) -> list[str]:
    """A name on each line, with or without its index; or a JSON list or mapping."""
    text = unicodedata.normalize("NFC", read_text(path, MAX_CLASS_LIST_BYTES).strip())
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
    lines = [name for line in text.split("\n") if (name := line.strip(' \t,;"'))]
    lines = [line for line in lines if not line.startswith("# ")]
    rows = [at for at, line in enumerate(lines) if _TABLE_ROW.match(line)]
    if is_table := len(rows) > 1:
        lines = lines[rows[0] :]  # text above the first row is a title or header
    numbered = {int(m[1]): m[2] for line in lines if (m := _NUMBERED.fullmatch(line))}
    missing = next((index for index in range(len(lines)) if index not in numbered), None)
    if missing is None:
        return [numbered[index] for index in range(len(lines))]
    if is_table:
        raise LftlError(
            f"{path} has no class with the index {missing}. "
            "Number every class from 0, in the order of the logits, or give the names alone."
        )
    return lines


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
