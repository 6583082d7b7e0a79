"""Writing a file so that its final name never shows a part of it."""

import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lftl.errors import LftlError
from lftl.utils.arrays import digest


def check_free(path: Path, overwrite: bool = False) -> None:
    """Refuse a path that is taken, before the work that would fill it."""
    if path.is_dir():
        raise LftlError(
            f"{path} is a folder that exists, which lftl never replaces. Give a new name."
        )
    if path.exists() and not overwrite:
        raise LftlError(f"{path} already exists. Choose another name, or add --force.")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise LftlError(f"{path} cannot be written: {nearest} is not a writable folder.")


@contextmanager
def atomic_path(path: Path, *, overwrite: bool = False, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, which becomes `path` if the block succeeds."""
    check_free(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    stem = f".{path.name[:50]}.{digest(os.fsencode(path.name)):x}"
    partial = path.with_name(f"{stem}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
        for written in (partial, *partial.rglob("*")) if durable else ():
            if written.is_file():
                with written.open("rb+") as file:
                    os.fsync(file.fileno())
        if overwrite:
            partial.replace(path)
        else:
            _claim(partial, path)
        for left_by_a_kill in path.parent.glob(f"{glob.escape(stem)}.*.partial"):
            _remove(left_by_a_kill)
    finally:
        _remove(partial)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def _claim(partial: Path, path: Path) -> None:
    """A hard link fails if another process took the name first, where a rename would not."""
    try:
        path.hardlink_to(partial)
    except OSError:
        check_free(path)
        partial.replace(path)  # a folder, or a file system without hard links
