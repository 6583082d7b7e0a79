"""Reading users' text files, and matching the names in them."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

from lftl.errors import LftlError, suggestion

MAX_TEXT_BYTES = 500_000_000


def read_text(path: Path) -> str:
    """UTF-8 text. Other bytes pass through, as they do in file names."""
    if not path.exists():
        raise LftlError(f"{path} does not exist.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise LftlError(f"{path} is over the limit of {MAX_TEXT_BYTES // 10**6} MB.")
    text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    if "\0" in text:
        raise LftlError(
            f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8)."
        )
    return text


class Names:
    """Finds names as people retype them: in another case, spacing or Unicode form."""

    def __init__(self, kind: str, names: Iterable[str]) -> None:
        self._kind = kind
        self._exact = {name: index for index, name in enumerate(names)}
        self._loose: dict[str, list[str]] = {}

    def find(self, typed: str) -> int | None:
        if typed in self._exact:
            return self._exact[typed]
        matches = self._matches(typed)
        return self._exact[matches[0]] if len(matches) == 1 else None

    def complaint(self, typed: str) -> str:
        """Why `find` found nothing."""
        if matches := self._matches(typed):
            return f"{self._kind} {typed!r} could be any of {', '.join(map(repr, matches))}"
        if any("\udc80" <= letter <= "\udcff" for letter in typed):
            return f"{self._kind} {typed!r} is not UTF-8 text; save the file as UTF-8"
        return f"unknown {self._kind} {typed!r}{suggestion(typed, self._exact)}"

    def _matches(self, typed: str) -> list[str]:
        if not self._loose:
            for name in self._exact:
                self._loose.setdefault(_loosely(name), []).append(name)
        return self._loose.get(_loosely(typed), [])


def _loosely(name: str) -> str:
    name = unicodedata.normalize("NFKC", name).casefold().replace("\\", "/").replace("_", " ")
    # The apostrophe is the one that keeps a spreadsheet from reading the name as a formula.
    name = " ".join(name.split()).removeprefix("'").removeprefix("./")
    # Spreadsheets turn the class "007" into 7.
    return (name.lstrip("0") or "0") if name.isdecimal() else name
