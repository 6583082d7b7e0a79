"""The progress of a long training, kept in the cache until its checkpoint is written."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from lftl.errors import LftlError
from lftl.store import hdf5
from lftl.store.atomic import atomic_path
from lftl.store.cache import folders_in_use
from lftl.store.cache_folder import SUFFIX, files_in, folder_for, make_room, name_for, remove_file
from lftl.utils.arrays import Array

SECONDS_BETWEEN_SAVES = 60.0


class Savepoint:
    """Named arrays. A failure to save or to load only means that work is done again."""

    def __init__(self, folder: Path, *job: object) -> None:
        """`folder` and `job` together name all that the training depends on."""
        self._path, self._saved = folder / f"{name_for(*job)}{SUFFIX}", time.monotonic()

    def exists(self) -> bool:
        return self._path.exists()

    def is_due(self) -> bool:
        return time.monotonic() - self._saved >= SECONDS_BETWEEN_SAVES

    def load(self) -> dict[str, Array] | None:
        with suppress(LftlError), hdf5.reading(self._path) as file:
            return {name: hdf5.read_array(file, name) for name in file}
        return None

    def save(self, state: Mapping[str, Array]) -> None:
        size = sum(array.nbytes for array in state.values())
        if make_room(self._path, size, {self._path.parent, *folders_in_use()}):
            with (
                suppress(OSError, LftlError),
                atomic_path(self._path, overwrite=True) as partial,
                hdf5.writing(partial) as file,
            ):
                for name, array in state.items():
                    hdf5.write_array(file, name, array)
        self._saved = time.monotonic()


@contextmanager
def savepoint_folder(*job: object) -> Iterator[Path]:
    """A folder for a command's savepoints, which is emptied only if the block succeeds."""
    folder = folder_for("progress", *job)
    yield folder
    for path in files_in(folder, f"*{SUFFIX}*"):
        remove_file(path)
