"""A phrase for each class, which tells the guide more than the class's name does."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from lftl.data.names import Names
from lftl.data.tables import Headings, find_header, read_rows
from lftl.errors import LftlError, as_path, raise_first
from lftl.utils.limits import check_limit
from lftl.utils.text import read_text

DescriptionSource = str | Path | Mapping[str, str]
MAX_DESCRIPTION_BYTES = 10_000_000
MAX_DESCRIPTION_LETTERS = 1000
_HEADINGS = Headings(("class", "label", "name"), ("description", "phrase"))


def read_descriptions(source: DescriptionSource, classes: Sequence[str]) -> dict[str, str]:
    """From a CSV with the columns `class` and `description`, or a mapping. Any may be left out."""
    if isinstance(source, Mapping):
        origin, entries = "The descriptions", [("", str(k), str(v)) for k, v in source.items()]
    else:
        origin, entries = str(source), _entries(as_path(source, "Descriptions outside a dict"))
    names, phrases = Names("class", classes), dict[str, str]()

    def problems() -> Iterator[str]:
        for place, name, typed in entries:
            check_limit(
                f"{origin}: {place}a phrase", len(typed), MAX_DESCRIPTION_LETTERS, "letters"
            )
            if (index := names.find(name.strip())) is None:
                yield f"{place}{names.complaint(name)}"
            elif (phrase := " ".join(typed.split())) and (
                phrases.setdefault(classes[index], phrase) != phrase
            ):
                yield f"{place}{classes[index]!r} is described twice"

    raise_first(f"{origin} cannot be used", problems())
    return phrases


def _entries(path: Path) -> list[tuple[str, str, str]]:
    text = read_text(path, MAX_DESCRIPTION_BYTES)
    if not (header := find_header(path, text, _HEADINGS)):
        raise LftlError(f"{path} needs a header line with the columns class and description.")
    return [
        (f"line {line}: ", name, phrase) for line, name, phrase, _ in read_rows(path, text, header)
    ]
