"""Reading users' text files, and matching the names in them."""

import io
import json
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

from lftl.data.limits import MAX_NAME_LETTERS, MAX_ROWS, MAX_TEXT_BYTES, check_limit, shortened
from lftl.errors import LftlError, some_of, suggestion

_PIECE = 1 << 20
_LINE = re.compile(r".*\n|.+")
_RAW_BYTES = re.compile("[\udc80-\udcff]+")
_MOST_COMPARISONS = 100_000  # a few seconds of looking for nearest matches


def read_text(path: Path, most_bytes: int = MAX_TEXT_BYTES) -> str:
    if not path.exists():
        raise LftlError(f"{path} does not exist.")
    check_limit(path, path.stat().st_size, most_bytes, "bytes")
    return read_stream(path.open("rb"), path, most_bytes)  # a pipe has no size to check first


def read_stream(stream: IO[bytes], title: object, most_bytes: int) -> str:
    """UTF-8 text. Other bytes pass through, as they do in file names."""
    with io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape") as file:
        pieces = iter(lambda: file.read(_PIECE), "")  # one read would reserve the whole limit
        text = "".join(islice(pieces, most_bytes // _PIECE + 1))
    check_limit(title, len(text), most_bytes, "bytes")
    if "\0" in text:
        raise LftlError(
            f"{title} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8)."
        )
    check_limit(title, text.count("\n"), MAX_ROWS, "lines")
    return text


def lines_of(text: str) -> Iterator[str]:
    """With their line ends, and one at a time, as a list of them is several times the text."""
    return (match[0] for match in _LINE.finditer(text))


def parse_json(text: str) -> Any:
    """Counted first, because two bytes of JSON can become a hundred in memory."""
    check_limit("The JSON file", sum(map(text.count, ",[{")), MAX_ROWS, "values")
    return json.loads(text)


def as_file_name(text: str) -> str:
    """How Python spells the file whose name is `text` in UTF-8, which depends on the locale."""
    return text.encode(errors="surrogateescape").decode(
        sys.getfilesystemencoding(), "surrogateescape"
    )


class Names:
    """Finds names as people retype them: in another case, spacing or Unicode form."""

    def __init__(self, kind: str, names: Iterable[str]) -> None:
        self._kind = kind
        self._exact = {name: index for index, name in enumerate(names)}
        self._loose: dict[str, list[str]] = {}
        self._comparisons = 0

    def find(self, typed: str) -> int | None:
        if typed in self._exact:
            return self._exact[typed]
        matches = self._matches(typed)
        return self._exact[matches[0]] if len(matches) == 1 else None

    def complaint(self, typed: str) -> str:
        """Why `find` found nothing."""
        matches, typed = self._matches(typed), shortened(typed)
        if matches:
            return f"{self._kind} {typed!r} could be any of {some_of([repr(m) for m in matches])}"
        if _RAW_BYTES.search(typed):
            return f"{self._kind} {typed!r} is not UTF-8 text; save the file as UTF-8"
        self._comparisons += len(self._exact)
        nearest = suggestion(typed, self._exact) if self._comparisons <= _MOST_COMPARISONS else ""
        return f"unknown {self._kind} {typed!r}{nearest}"

    def _matches(self, typed: str) -> list[str]:
        if not self._loose:
            for name in self._exact:
                self._loose.setdefault(_loosely(name), []).append(name)
        return self._loose.get(_loosely(typed), []) if len(typed) <= MAX_NAME_LETTERS else []


def _loosely(name: str) -> str:
    name = _RAW_BYTES.sub(_as_letters, name)
    name = unicodedata.normalize("NFKC", name).casefold().replace("\\", "/").replace("_", " ")
    # A spreadsheet takes a leading apostrophe to mean "text", and may add or drop it.
    name = " ".join(name.split()).lstrip("'").removeprefix("./")
    # Spreadsheets turn the class "007" into 7.
    return (name.lstrip("0") or "0") if name.isdecimal() else name


def _as_letters(raw: re.Match[str]) -> str:
    """Under an ASCII locale, Python leaves the accents of file names as bytes."""
    return raw[0].encode(errors="surrogateescape").decode(errors="surrogateescape")
