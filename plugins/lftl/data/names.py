"""Matching the names in users' files to those of images and classes."""

import re
import unicodedata
from collections.abc import Iterable

from lftl.errors import shortened, some_of, suggestion
from lftl.utils.limits import MAX_NAME_LETTERS

_RAW_BYTES = re.compile("[\udc80-\udcff]+")
_MOST_COMPARISONS = 100_000  # a few seconds of looking for nearest matches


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
