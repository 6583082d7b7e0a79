"""Writing a batch in a named format, and reading answers in whichever they come."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from xml.parsers.expat import ExpatError

from lftl.annotation.formats import cvat, folders, label_studio, spreadsheet, trees
from lftl.annotation.questions import Batch, Reply
from lftl.data.archives import ZipSource
from lftl.errors import LftlError, shortened
from lftl.store.atomic import atomic_path
from lftl.utils.limits import MAX_EXPORT_BYTES, MAX_ROWS, check_limit
from lftl.utils.text import read_text

FORMATS = ("csv", "html", "folder", "label-studio", "cvat")
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RuntimeError, EOFError)


def check_format(name: str) -> None:
    if name not in FORMATS:
        raise LftlError(f"The format is {name!r}, but must be one of {', '.join(FORMATS)}.")


def write_batch(
    name: str,
    path: Path,
    batch: Batch,
    classes: Sequence[str],
    force: bool,
    examples: Iterable[tuple[int, str]] = (),
) -> None:
    """Write the `batch` in one of the `FORMATS`. `force` replaces a file, but never a folder.

    Only the page shows `examples`, which are as `class_examples` gives them.
    """
    with atomic_path(path, overwrite=force and name in ("csv", "html")) as partial:
        if name == "csv":
            return spreadsheet.write(partial, batch)
        if name == "html":
            from lftl.annotation.formats import page  # loads the template engine

            return page.write(partial, batch.questions, classes, dict(examples))
        writers = {"folder": folders, "label-studio": label_studio, "cvat": cvat}
        return writers[name].write(partial, batch.questions, classes)


def read_replies(path: Path) -> Iterator[Reply]:
    try:
        for count, reply in enumerate(_read(path), 1):
            check_limit(path, count, MAX_ROWS, "answers")
            yield reply
    except LftlError:
        raise
    except (*_MALFORMED, ExpatError, zipfile.BadZipFile, zlib.error) as error:
        cause = shortened(f"{type(error).__name__}: {error}")
        raise LftlError(
            f"{path} is not an export that lftl knows ({cause}). "
            "Export again: JSON from Label Studio, or 'CVAT for images' from CVAT."
        ) from None


def is_table(path: Path) -> bool:
    """Whether answers at this path are read as CSV, which a spreadsheet may have saved."""
    return not path.is_dir() and path.suffix.lower() not in (".zip", ".json", ".xml")


def _read(path: Path) -> Iterable[Reply]:
    if path.is_dir():
        return _read_tree(trees.Folder(path))
    match path.suffix.lower():
        case ".zip":
            return _read_zip(path)
        case ".json":
            return label_studio.read(read_text(path, MAX_EXPORT_BYTES))
        case ".xml":
            return cvat.read_xml(read_text(path, MAX_EXPORT_BYTES))
        case ".html" | ".htm":
            raise LftlError(
                f"{path} is the page. Give the CSV that its Save answers button writes."
            )
        case ".xlsx" | ".xls" | ".ods" | ".numbers":
            raise LftlError(f"{path} is a workbook. Save it as CSV UTF-8.")
    return spreadsheet.read(path)


def _read_zip(path: Path) -> Iterator[Reply]:
    with ZipSource(path) as file:
        yield from _read_tree(trees.Zip(path, file))


def _read_tree(tree: trees.Tree) -> Iterable[Reply]:
    if found := [name for name in tree.names if name.split("/")[-1] == "annotations.xml"]:
        return (reply for text in trees.texts(tree, found) for reply in cvat.read_xml(text))
    if "synsets.txt" in tree.names:
        lists = [name for name in tree.names if name.endswith(".txt") and name != "synsets.txt"]
        synsets, *listings = trees.texts(tree, ["synsets.txt", *lists])
        return cvat.read_synsets(synsets, listings)
    return folders.read(tree.names)
