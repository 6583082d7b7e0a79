"""Matching the names in users' files to those of images and classes."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from pathlib import Path

from lftl.errors import shortened, some_of, suggestion
from lftl.utils.limits import MAX_NAME_LETTERS

_RAW_BYTES = re.compile("[\udc80-\udcff]+")
_DECIMAL = re.compile(r"[0-9]{1,15}(\.[0-9]{1,12})?")
_NUMBER = re.compile(r"[0-9]{1,15}([.,][0-9]{1,12})?")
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
        if len(typed) > MAX_NAME_LETTERS:
            return []
        return self._loose.get(loose := _loosely(typed)) or self._other_matches(loose)

    def _other_matches(self, loose: str) -> list[str]:
        """A table's library may write 3 as 3.0, and a spreadsheet 007 as 7. `[3]` means `3`."""
        if loose.startswith("[") and loose.endswith("]"):
            return self._loose.get(loose[1:-1], [])
        if not _NUMBER.fullmatch(loose):
            return []
        return self._by_value.get(Decimal(loose.replace(",", ".")), [])

    def lookalikes(self, typed: str) -> list[str]:
        """The other names that a spreadsheet would have turned into `typed`, as 1.10 into 1.1."""
        if typed not in self._exact or not is_plain_number(typed):
            return []
        return [name for name in self._by_value[Decimal(typed)] if name != typed]

    @cached_property
    def _by_value(self) -> dict[Decimal, list[str]]:
        numbers: dict[Decimal, list[str]] = {}
        for name in filter(_DECIMAL.fullmatch, self._exact):
            numbers.setdefault(Decimal(name), []).append(name)
        return numbers


class ClassNames(Names):
    """Also finds the labels that `aliases` gives for names that no class has."""

    def __init__(self, classes: Iterable[str], aliases: Mapping[str, int] | None = None) -> None:
        super().__init__("class", classes)
        self._aliases, self._labels = Names("class", aliases or ()), [*(aliases or {}).values()]

    def find(self, typed: str) -> int | None:
        if (index := super().find(typed)) is not None or self._matches(typed):
            return index
        return None if (alias := self._aliases.find(typed)) is None else self._labels[alias]


class ImageNames(Names):
    """Also finds an image by the end of its path, or by a longer path through the pool's `root`."""

    def __init__(self, names: Iterable[str], root: Path) -> None:
        super().__init__("image", names)
        self._root = _loosely(root.as_posix())

    def _other_matches(self, loose: str) -> list[str]:
        # Another folder's name would mean another pool, whose files may be named alike.
        folder, typed = self._root.rpartition("/")[2], f"/{loose.lstrip('/')}"
        return [
            name
            for path in self._by_file_name.get(typed.rpartition("/")[2], [])
            if f"{self._root}/{path}".endswith(typed) or typed.endswith(f"/{folder}/{path}")
            for name in self._loose[path]
        ]

    @cached_property
    def _by_file_name(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for path in self._loose:
            paths.setdefault(path.rpartition("/")[2], []).append(path)
        return paths


def is_plain_number(text: str) -> bool:
    """Whether it is a number as a spreadsheet saves it, with no zeros to drop."""
    return bool(_DECIMAL.fullmatch(text)) and text == f"{Decimal(text).normalize():f}"


def rounding_doubts(names: Names, labels: Collection[str]) -> Iterator[str]:
    """A problem for each of a table's distinct `labels` that may once have been another class."""
    if any(_DECIMAL.fullmatch(label) and not is_plain_number(label) for label in labels):
        return  # no spreadsheet has dropped this table's zeros
    for label in sorted(labels):
        if others := names.lookalikes(label):
            yield (
                f"the class {label} may be {some_of(others)} without its zeros, which spreadsheets "
                f"drop. Write these classes in brackets, as in [{label}]"
            )


def _loosely(name: str) -> str:
    name = _RAW_BYTES.sub(_as_letters, name)
    name = unicodedata.normalize("NFKC", name).casefold().replace("\\", "/").replace("_", " ")
    # A spreadsheet takes a leading apostrophe to mean "text", and may add or drop it.
    return " ".join(name.split()).lstrip("'").removeprefix("./")


def _as_letters(raw: re.Match[str]) -> str:
    """Under an ASCII locale, Python leaves the accents of file names as bytes."""
    return raw[0].encode(errors="surrogateescape").decode(errors="surrogateescape")


def unmistakable(classes: Sequence[str]) -> list[str]:
    """The classes as an answer file must write them, with brackets around the likes of 1.10."""
    names = Names("class", classes)
    return [f"[{name}]" if names.lookalikes(name) else name for name in classes]
