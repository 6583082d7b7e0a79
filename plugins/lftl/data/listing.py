"""Finding the image files of a folder or of a `path label` list."""

import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path

from lftl.data.text import read_text
from lftl.errors import LftlError, raise_all, some_of

_READABLE = "jpg jpeg jpe jfif png webp tif tiff bmp gif ppm pgm avif"
_UNREADABLE = "heic heif jxl jp2 svg psd dng cr2 cr3 nef arw raf orf dcm exr"
_SUFFIX = "|".join(f"{_READABLE} {_UNREADABLE}".split())
_IMAGE = re.compile(rf"\.(?:{_SUFFIX})$", re.IGNORECASE)
_MENTION = re.compile(rf"\.(?:{_SUFFIX})\b", re.IGNORECASE)
_LINE = re.compile(
    rf'"?(?P<path>.*\.(?:{_SUFFIX}))"?(?:[\s,;|]+"?(?P<label>[^"]*?)"?)?[\s,;|]*', re.IGNORECASE
)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listing:
    """Image IDs under `root`, each with the label that a list gave it, if any."""

    root: Path
    entries: dict[str, str | None]


def list_images(location: Path) -> Listing:
    """Formats that Pillow cannot read are listed too, so that they are reported by name."""
    if not location.exists():
        raise LftlError(f"{location} does not exist. Give a folder of images or a list of them.")
    if location.is_dir():
        listing = Listing(location, dict.fromkeys(filter(is_image_name, walk(location))))
    elif is_image_name(location.name):
        listing = Listing(location.parent, {location.name: None})
    else:
        listing = _read_list(location)
    if not listing.entries:
        raise LftlError(f"{location} holds no images ({_READABLE.replace(' ', ', ')}).")
    return listing


def is_image_name(name: str) -> bool:
    return bool(_IMAGE.search(name))


def walk(root: Path) -> list[str]:
    """Every file under `root` but litter, relative to it and with forward slashes."""
    ids, seen = [], set()
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_warn_of_folder):
        real = os.path.realpath(folder)
        if real in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not is_litter(name))
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        ids += [prefix + name for name in names if not is_litter(name)]
    return ids


def _warn_of_folder(error: OSError) -> None:
    log.warning("Skipped the folder %s: %s.", error.filename, error.strerror)


def is_litter(name: str) -> bool:
    """Hidden files, and the thumbnails that archivers and file servers leave."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _read_list(path: Path) -> Listing:
    labels: dict[str, str | None] = {}
    problems = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        line = line.strip()
        if not line.strip(",;| \t") or line.startswith("#"):
            continue
        if match := _LINE.fullmatch(line):
            name, label = match["path"].replace("\\", "/"), match["label"] or None
            if labels.setdefault(name, label) != label:
                problems.append(f"line {number}: {name} is listed again with another label")
        elif labels or _MENTION.search(line):  # text above the first image is a title or header
            problems.append(f"line {number}: {line[:80]!r} is not 'path' or 'path label'")
    raise_all(f"{path} is not a list of images", problems)
    if not labels:
        return Listing(path.parent, {})
    base = _list_base(path, list(labels))
    files = {os.path.normpath(base / name): label for name, label in labels.items()}
    root = Path(os.path.commonpath([str(Path(file).parent) for file in files]))
    root = base if root.is_relative_to(base) else root
    return Listing(
        root, {Path(file).relative_to(root).as_posix(): label for file, label in files.items()}
    )


def _list_base(path: Path, names: list[str]) -> Path:
    """Paths start at the list's folder or, as in SHOT's lists, at the working directory."""
    bases = [path.parent.resolve(), Path.cwd()]
    base = next((b for b in bases if any((b / name).exists() for name in names)), None)
    if base is None:
        raise LftlError(
            f"No image in {path} exists ({some_of(names, 2)}). "
            "Write each path in full, or relative to the list's folder."
        )
    return base
