"""The cache's folder, and keeping it within its limit."""

import glob
import hashlib
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import platformdirs

from lftl.errors import LftlError

SUFFIX = ".lftl-rows"
PIXELS, UNPACKED = "pixels", "unpacked"
_LAYOUT = 2  # raise this when the same producer would now give other files
_DEFAULT_LIMIT_GB = 20.0
_PIXEL_SHARE = 0.75  # pixels are the largest rows, and the quickest to compute again


def cache_folder() -> Path:
    return Path(os.environ.get("LFTL_CACHE") or platformdirs.user_cache_dir("lftl"))


def cache_limit() -> int:
    """The most bytes that the cache may hold."""
    gigabytes = os.environ.get("LFTL_CACHE_GB", _DEFAULT_LIMIT_GB)
    try:
        return int(float(gigabytes) * 1e9)
    except (ValueError, OverflowError):
        raise LftlError(f"LFTL_CACHE_GB is {gigabytes!r}, but must be a number.") from None


def name_for(*producer: object) -> str:
    return hashlib.sha256(repr((_LAYOUT, producer)).encode()).hexdigest()[:24]


def folder_for(kind: str, *producer: object) -> Path:
    """`producer` names all that the folder's content depends on."""
    return cache_folder() / f"{kind}-{name_for(*producer)}"


def kind_of(file: Path) -> str:
    return file.parent.name.partition("-")[0]


def files_in(folder: Path, pattern: str) -> list[Path]:
    """Unlike `Path.glob`, this bears another command removing a folder in the meantime."""
    names = glob.glob(pattern, root_dir=folder, include_hidden=True)  # noqa: PTH207
    return [folder / name for name in names]


def cached_files() -> dict[Path, int]:
    """The size of every file that lftl put in the cache, least recently used first."""
    stats = {}
    for path in files_in(cache_folder(), f"*/*{SUFFIX}*"):
        with suppress(FileNotFoundError):
            stats[path] = path.stat()
    return {path: stats[path].st_size for path in sorted(stats, key=lambda p: stats[p].st_mtime)}


def unpacked_folders() -> dict[Path, int]:
    """The size of each unpacked zip. They are pools, so they are never evicted."""
    folders = files_in(cache_folder(), f"{UNPACKED}-{'[0-9a-f]' * 24}")
    return {f: sum(file.stat().st_size for file in f.rglob("*") if file.is_file()) for f in folders}


def remove_file(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
        path.parent.rmdir()  # succeeds only once the folder is empty


def make_room(path: Path, size: int, in_use: Collection[Path] = ()) -> bool:
    """Evict the least recently used files for a new one. Of the folders in use, only pixels go."""
    sizes, limit = cached_files(), cache_limit()
    pixels = {file: taken for file, taken in sizes.items() if kind_of(file) == PIXELS}
    idle = [file for file in sizes if file.parent not in in_use]
    if kind_of(path) != PIXELS:
        return _evict(sizes, [*idle, *pixels], limit - size)
    if not _evict(pixels, idle, int(_PIXEL_SHARE * limit) - size):
        return False
    left = {
        file: taken for file, taken in sizes.items() if file in pixels or kind_of(file) != PIXELS
    }
    return _evict(left, idle, limit - size)


def _evict(sizes: dict[Path, int], victims: Iterable[Path], most: int) -> bool:
    """Shrinks `sizes` to `most` bytes, or removes nothing if the victims are too few."""
    chosen, excess = [], sum(sizes.values()) - most
    for victim in dict.fromkeys(victims):
        if excess > 0 and victim in sizes:
            chosen.append(victim)
            excess -= sizes[victim]
    for victim in chosen if excess <= 0 else ():
        remove_file(victim)
        del sizes[victim]
    return excess <= 0
