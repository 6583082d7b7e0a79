"""Zip files from users: opening them within limits, and unpacking their images into the cache."""

import io
import shutil
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from lftl.errors import LftlError, shortened
from lftl.store.atomic import atomic_path
from lftl.store.cache_folder import UNPACKED, cache_limit, folder_for, name_for
from lftl.utils.limits import check_limit

MAX_ARCHIVE_FILES = 1_000_000
MAX_ARCHIVE_INDEX_BYTES = 200_000_000


class ZipSource(io.FileIO):
    """`zipfile` reads and parses a whole index before its files can be counted."""

    index_is_read = False

    def read(self, size: int | None = -1) -> bytes:
        if not self.index_is_read:
            check_limit(f"The index of {self.name}", size or 0, MAX_ARCHIVE_INDEX_BYTES, "bytes")
        return super().read(size)

    def archive(self) -> zipfile.ZipFile:
        archive, self.index_is_read = zipfile.ZipFile(self), True
        check_limit(self.name, len(archive.infolist()), MAX_ARCHIVE_FILES, "files")
        return archive


def check_method(entry: zipfile.ZipInfo, title: str) -> None:
    """Python inflates the other methods without bound, whatever size the entry declares."""
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise LftlError(f"{title} is compressed in an unusual way. Give the unzipped folder.")


def unpacked(path: Path, is_wanted: Callable[[str], bool]) -> Path:
    """A folder in the cache with the wanted files of the zip as it is now."""
    file, home = path.stat(), folder_for(UNPACKED, path)
    folder = home / name_for(file.st_size, file.st_mtime_ns, file.st_ctime_ns)
    if folder.exists():
        return folder
    try:
        with ZipSource(path) as source, atomic_path(folder, durable=False) as partial:
            _extract(source.archive(), is_wanted, partial)
    except LftlError:
        if not folder.exists():  # or another command was quicker
            raise
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise LftlError(f"{path} cannot be unpacked: {shortened(str(error))}.") from None
    for outdated in {*home.glob("[!.]*")} - {folder}:
        shutil.rmtree(outdated, ignore_errors=True)
    return folder


def _extract(archive: zipfile.ZipFile, is_wanted: Callable[[str], bool], folder: Path) -> None:
    """`zipfile` keeps every name inside the folder, and makes no links."""
    for entry in archive.infolist():
        entry.filename = entry.filename.replace("\\", "/")
    entries = [entry for entry in archive.infolist() if is_wanted(entry.filename)]
    if (size := sum(entry.file_size for entry in entries)) > cache_limit():
        raise LftlError(
            f"{archive.filename} holds {size / 1e9:,.1f} GB of images, which is over the cache's "
            "limit. Unpack it, and give the folder."
        )
    for entry in entries:
        check_method(entry, f"{shortened(entry.filename)} in {archive.filename}")
    folder.mkdir()
    archive.extractall(folder, entries)
