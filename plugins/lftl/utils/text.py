"""Reading users' text files."""

import codecs
import io
import json
import re
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

from lftl.errors import LftlError
from lftl.utils.limits import MAX_ROWS, MAX_TEXT_BYTES, check_limit

_PIECE = 1 << 20
_LINE = re.compile(r".*\n|.+")


def read_text(path: Path, most_bytes: int = MAX_TEXT_BYTES) -> str:
    if not path.exists():
        raise LftlError(f"{path} does not exist.")
    check_limit(path, path.stat().st_size, most_bytes, "bytes")
    return read_stream(path.open("rb"), path, most_bytes)  # a pipe has no size to check first


def read_stream(stream: IO[bytes], title: object, most_bytes: int) -> str:
    """UTF-8 text, in which other bytes pass through as in file names; or UTF-16 with its mark."""
    is_wide = stream.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)  # type: ignore[attr-defined]
    encoding = ("utf-16", "replace") if is_wide else ("utf-8-sig", "surrogateescape")
    with io.TextIOWrapper(stream, *encoding) as file:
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
