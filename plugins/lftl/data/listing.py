"""Finding the image files of a folder or of a `path label` list."""

import logging
import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from lftl.data.archives import unpacked
from lftl.data.tables import IMAGES_AND_LABELS, Headings, find_header, read_rows
from lftl.errors import LftlError, as_path, raise_first, shortened, some_of
from lftl.utils.limits import MAX_NAME_LETTERS, MAX_ROWS, check_limit
from lftl.utils.text import as_file_name, lines_of, read_text

_READABLE = "jpg jpeg jpe jfif png webp tif tiff bmp gif ppm pgm avif heic heif"
_UNREADABLE = "jxl jp2 svg psd dng cr2 cr3 nef arw raf orf dcm exr"
_SUFFIX = "|".join(f"{_READABLE} {_UNREADABLE}".split())
_IMAGE = re.compile(rf"\.(?:{_SUFFIX})$", re.IGNORECASE)
_MENTION = re.compile(rf"\.(?:{_SUFFIX})\b", re.IGNORECASE)
_LINE = re.compile(rf'"?(?P<path>.*\.(?:{_SUFFIX}))"?(?:[\s,;|]+(?P<label>.*))?', re.IGNORECASE)
_ARCHIVE = re.compile(r"\.(?:tar|tgz|gz|bz2|xz|zst|7z|rar)$", re.IGNORECASE)
_VIDEO = re.compile(r"\.(?:mp4|m4v|mov|avi|mkv|webm|wmv|mpe?g|mts)$", re.IGNORECASE)
_PADDING = ",;| \t"
Places = str | Path | Sequence[str | Path]  # folders, lists or single images
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listing:
    """Image IDs under `root`, each with the label that a list gave it, if any."""

    root: Path
    entries: dict[str, str | None]


def list_images(location: Path, headings: Headings = IMAGES_AND_LABELS) -> Listing:
    """Formats that Pillow cannot read are listed too, so that they are reported by name."""
    if not location.exists():
        raise LftlError(f"{location} does not exist. Give a folder of images or a list of them.")
    if is_folder(location):
        root = location if location.is_dir() else unpacked(location, _is_wanted)
        images = islice(filter(is_image_name, walk(root)), MAX_ROWS + 1)
        listing = Listing(root, dict.fromkeys(images))
        check_limit(location, len(listing.entries), MAX_ROWS, "images")
    elif is_image_name(location.name):
        listing = Listing(location.parent, {location.name: None})
    else:
        _refuse_containers(location)
        listing = _read_list(location, headings)
    if not listing.entries:
        raise LftlError(f"{location} holds no images ({_READABLE.replace(' ', ', ')}).")
    return listing


def resolved(places: Places) -> list[Path]:
    several = places if isinstance(places, list | tuple) else [places]
    return list(dict.fromkeys(as_path(place, "A place of images").resolve() for place in several))


def joined(listings: Sequence[Listing]) -> Listing:
    """One listing, whose root is the deepest folder that holds them all."""
    if not listings:
        raise LftlError("No images are named. Give a folder of images or a list of them.")
    if len(listings) == 1:
        return listings[0]
    root, entries = Path(os.path.commonpath([part.root for part in listings])), {}
    for part in listings:
        prefix = _prefix(str(part.root), root)
        entries.update({prefix + name: label for name, label in part.entries.items()})
    check_limit("The pool", len(entries), MAX_ROWS, "images")
    return Listing(root, entries)


def is_folder(place: Path) -> bool:
    return place.is_dir() or place.suffix.lower() == ".zip"


def _is_wanted(member: str) -> bool:
    return is_image_name(member) and not any(map(is_litter, member.split("/")))


def is_image_name(name: str) -> bool:
    return bool(_IMAGE.search(name))


def walk(root: Path) -> Iterator[str]:
    """Every file under `root` but litter, relative to it and with forward slashes."""
    seen = set()
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_warn_of_folder):
        real = os.path.realpath(folder)
        if real in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not is_litter(name))
        prefix = _prefix(folder, root)
        yield from (prefix + name for name in names if not is_litter(name))


def _warn_of_folder(error: OSError) -> None:
    log.warning("Skipped the folder %s: %s.", error.filename, error.strerror)


def is_litter(name: str) -> bool:
    """Hidden files, and the thumbnails that archivers and file servers leave."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _refuse_containers(path: Path) -> None:
    if _ARCHIVE.search(path.name):
        raise LftlError(f"{path} is an archive. Unpack it, and give the folder.")
    if _VIDEO.search(path.name):
        raise LftlError(f"{path} is a video. Save its frames as images, and give their folder.")


def _read_list(path: Path, headings: Headings) -> Listing:
    labels: dict[str, str | None] = {}

    def problems() -> Iterator[str]:
        for line, name, label in _list_rows(path, headings):
            if max(len(name), len(label)) > MAX_NAME_LETTERS or not is_image_name(name):
                yield f"line {line}: {shortened(name)!r} is not 'path' or 'path label'"
                continue
            file, kept = as_file_name(name.replace("\\", "/")), unicodedata.normalize("NFC", label)
            if labels.setdefault(file, kept or None) != (kept or None):
                yield f"line {line}: {name} is listed again with another label"

    raise_first(f"{path} is not a list of images", problems())
    if not labels:
        return Listing(path.parent, {})
    base = _list_base(path, labels)
    return _under_one_root(base, {_as_on_disk(base, name): label for name, label in labels.items()})


def _list_rows(path: Path, headings: Headings) -> Iterator[tuple[int, str, str]]:
    """Each line's number, path and label. A line that cannot be split is all path."""
    text, started = read_text(path), False
    if header := find_header(path, text, headings):
        rows = read_rows(path, text, header)
        yield from (row[:3] for row in rows if not row.image.startswith("#"))
        return
    for number, line in enumerate(map(str.strip, lines_of(text)), 1):
        if not line.strip(_PADDING) or line.startswith("#"):
            continue
        if match := _LINE.fullmatch(line):
            started = True
            yield number, match["path"], (match["label"] or "").rstrip(_PADDING).strip('"')
        elif started or _MENTION.search(line):  # text above the first image is a title or header
            yield number, line, ""


def _list_base(path: Path, names: Collection[str]) -> Path:
    """Paths start at the list's folder or, as in SHOT's lists, at the working directory."""
    for base in (path.parent.resolve(), Path.cwd()):
        if any(_exists(base, _as_on_disk(base, name)) for name in names):
            return base
    raise LftlError(
        f"No image in {path} exists ({shortened(some_of(list(names), 2))}). "
        "Write each path in full, or relative to the list's folder."
    )


def _as_on_disk(base: Path, name: str) -> str:
    """A Mac writes an accent as two characters, and other systems as one."""
    if name.isascii():
        return name
    forms = name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)
    return next((form for form in forms if _exists(base, form)), name)


def _exists(base: Path, name: str) -> bool:
    return os.access(os.path.join(base, name), os.F_OK)  # noqa: PTH118 (Paths are slow)


def _under_one_root(base: Path, labels: dict[str, str | None]) -> Listing:
    """Paths are resolved once for each folder, as a Path for each image takes minutes."""
    folders = {_folder_of(name) for name in labels}
    full = {folder: os.path.normpath(base / folder) for folder in folders}
    root = Path(os.path.commonpath(list(full.values())))
    root = base if root.is_relative_to(base) else root
    prefixes = {folder: _prefix(place, root) for folder, place in full.items()}
    ids = (prefixes[_folder_of(name)] + name.rpartition("/")[2] for name in labels)
    return Listing(root, dict(zip(ids, labels.values(), strict=True)))


def _folder_of(name: str) -> str:
    return name[: name.rfind("/") + 1]


def _prefix(folder: str, root: Path) -> str:
    return "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
