"""A folder or a zip of answers, seen alike: the names of its files, and the text of a few."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Protocol

from lftl.data.archives import ZipSource, check_method
from lftl.data.listing import is_litter, walk
from lftl.errors import LftlError, shortened
from lftl.utils.limits import MAX_EXPORT_BYTES, MAX_ROWS, check_limit
from lftl.utils.text import read_stream, read_text


class Tree(Protocol):
    path: Path
    names: list[str]

    def size(self, name: str) -> int: ...

    def text(self, name: str) -> str: ...


def texts(tree: Tree, names: Sequence[str]) -> Iterator[str]:
    """The limits hold for all together, as a small zip can hold many large texts."""
    holder, lines = f"The text in {tree.path}", 0
    check_limit(holder, sum(map(tree.size, names)), MAX_EXPORT_BYTES, "bytes")
    for text in map(tree.text, names):
        lines += text.count("\n")
        check_limit(holder, lines, MAX_ROWS, "lines")
        yield text


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.names = path, list(islice(walk(path), MAX_ROWS + 1))
        check_limit(path, len(self.names), MAX_ROWS, "files")

    def size(self, name: str) -> int:
        return self._file(name).stat().st_size

    def text(self, name: str) -> str:
        return read_text(self._file(name))

    def _file(self, name: str) -> Path:
        file = self.path / name
        if not file.is_file() or not file.resolve().is_relative_to(self.path.resolve()):
            raise LftlError(f"{file} is a link, or no plain file. Put the file itself there.")
        return file


class Zip:
    """Nothing is unpacked, so no name in it is ever used as a path."""

    def __init__(self, path: Path, file: ZipSource) -> None:
        self.path, self._archive = path, file.archive()
        entries = self._archive.infolist()
        named = {entry.filename.replace("\\", "/"): entry for entry in entries}
        names = [name for name in named if not any(map(is_litter, name.split("/")))]
        # Zipping a batch's folder puts one more folder above the class folders.
        tops, nested = {name.split("/")[0] for name in names}, any(n.count("/") > 1 for n in names)
        prefix = f"{tops.pop()}/" if len(tops) == 1 and nested else ""
        self._entries = {name.removeprefix(prefix): named[name] for name in names}
        self.names = list(self._entries)

    def size(self, name: str) -> int:
        return self._entries[name].file_size

    def text(self, name: str) -> str:
        entry, title = self._entries[name], f"{shortened(name)} in {self.path}"
        check_method(entry, title)
        return read_stream(self._archive.open(entry), title, entry.file_size)
