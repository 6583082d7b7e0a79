"""Writing a batch in a named format, and reading answers in whichever they come."""

import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from xml.etree.ElementTree import ParseError

from lftl.data.listing import is_litter, walk
from lftl.data.tables import read_table
from lftl.data.text import MAX_TEXT_BYTES, read_text
from lftl.data.tools import cvat, folders, label_studio
from lftl.data.tools.forms import Question, Reply, Ticket
from lftl.errors import LftlError
from lftl.store.atomic import atomic_path

MAX_ARCHIVE_FILES = 1_000_000
# Label Studio's CSV has our ID under `file`, and the picture itself under `image`.
_COLUMNS = {"image": ("file", "image", "filename", "path"), "label": ("label", "class")}
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RuntimeError, EOFError)


def write_batch(
    name: str, path: Path, questions: Sequence[Question], classes: Sequence[str], force: bool
) -> None:
    from lftl.data.tools import page  # loads the template engine

    writer = {"html": page, "folder": folders, "label-studio": label_studio, "cvat": cvat}[name]
    with atomic_path(path, overwrite=force and name == "html") as partial:
        writer.write(partial, questions, classes)


def read_replies(path: Path) -> list[Reply]:
    try:
        return _read(path)
    except LftlError:
        raise
    except (*_MALFORMED, ParseError, zipfile.BadZipFile, zlib.error) as error:
        raise LftlError(
            f"{path} is not an export that lftl knows ({type(error).__name__}: {error}). "
            "Export again: JSON from Label Studio, or 'CVAT for images' from CVAT."
        ) from None


def _read(path: Path) -> list[Reply]:
    if path.is_dir():
        return _read_tree(walk(path), lambda name: read_text(path / name))
    match path.suffix.lower():
        case ".zip":
            return _read_zip(path)
        case ".json":
            return label_studio.read(read_text(path))
        case ".xml":
            return cvat.read_xml(read_text(path))
        case ".html" | ".htm":
            raise LftlError(
                f"{path} is the page. Give the CSV that its Save answers button writes."
            )
        case ".xlsx" | ".xls" | ".ods" | ".numbers":
            raise LftlError(f"{path} is a workbook. Save it as CSV UTF-8.")
    return [
        Reply(f"line {line}", image, label, Ticket.within(ticket))
        for line, (image, label, ticket) in read_table(path, _COLUMNS, optional=["ticket"])
    ]


def _read_zip(path: Path) -> list[Reply]:
    """Nothing is unpacked: the names and one or two small texts are all that is needed."""
    with zipfile.ZipFile(path) as archive:
        if len(archive.infolist()) > MAX_ARCHIVE_FILES:
            raise LftlError(f"{path} is over the limit of {MAX_ARCHIVE_FILES:,} files.")
        entries = {entry.filename.replace("\\", "/"): entry for entry in archive.infolist()}
        names = [name for name in entries if not any(map(is_litter, name.split("/")))]
        # Zipping a batch's folder puts one more folder above the class folders.
        tops, nested = {name.split("/")[0] for name in names}, any(n.count("/") > 1 for n in names)
        prefix = f"{tops.pop()}/" if len(tops) == 1 and nested else ""

        def text(name: str) -> str:
            entry = entries[prefix + name]
            if entry.file_size > MAX_TEXT_BYTES:
                raise LftlError(f"{name} in {path} is over {MAX_TEXT_BYTES // 10**6} MB.")
            with archive.open(entry) as file:
                return file.read(entry.file_size).decode("utf-8-sig")

        return _read_tree([name.removeprefix(prefix) for name in names], text)


def _read_tree(names: Sequence[str], text: Callable[[str], str]) -> list[Reply]:
    if found := [name for name in names if name.split("/")[-1] == "annotations.xml"]:
        return [reply for name in found for reply in cvat.read_xml(text(name))]
    if "synsets.txt" in names:
        lists = [name for name in names if name.endswith(".txt") and name != "synsets.txt"]
        return cvat.read_synsets(text("synsets.txt"), "\n".join(map(text, lists)))
    return folders.read(names)
