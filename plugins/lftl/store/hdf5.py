"""Plain arrays, names and JSON in HDF5, written with checksums and read without trust."""

import io
import json
import math
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import h5py
import numpy as np

from lftl.errors import LftlError
from lftl.utils.arrays import Array, Rows, blocks

T = TypeVar("T")
_CHUNK_ROWS = 256
_CHUNK_BYTES = 1 << 18
_STRETCH_BYTES = 1 << 22
_PART_VALUES = 1 << 24
# Class names can have accents under any locale.
_ENCODING = sys.getfilesystemencoding().replace("ascii", "utf-8")


class _PatientFile(io.FileIO):
    """Keeps a failure until HDF5 has finished, because HDF5 can crash the process on one."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0


@contextmanager
def writing(path: Path) -> Iterator[h5py.File]:
    """A new file with checksummed metadata. A full disk is an ordinary OSError at the end."""
    with _PatientFile(path, "w+") as raw:
        try:
            with h5py.File(raw, "w", libver=("v110", "v110")) as file:
                yield file
        finally:
            if raw.failure:
                raise raw.failure


def write_array(group: h5py.Group, name: str, array: "Array | Stored[Array]") -> None:
    if not (shape := array.shape) or 0 in shape:  # these cannot be chunked
        group.create_dataset(name, data=loaded(array))
        return
    first, done = rows_of(array, np.zeros(1, np.intp)), 0
    most = max(_CHUNK_ROWS, _CHUNK_BYTES // first.nbytes)
    rows = -(-shape[0] // -(-shape[0] // most))  # even chunks, as the last is stored whole
    table = group.create_dataset(
        name, shape, first.dtype, chunks=(rows, *shape[1:]), fletcher32=True
    )
    for part in parts_of(array):
        table[done : (done := done + len(part))] = part


def write_names(group: h5py.Group, name: str, names: Sequence[str]) -> None:
    write_array(
        group, name, np.array([n.encode(_ENCODING, "surrogateescape") for n in names], np.bytes_)
    )


def write_json(group: h5py.Group, name: str, value: object) -> None:
    write_names(group, name, [json.dumps(value)])


@contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    """Open a checkpoint. Whatever goes wrong in the block means that the file is damaged."""
    if not path.is_file():
        raise LftlError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    if not h5py.is_hdf5(path):
        raise LftlError(f"{path} is not a checkpoint. `lftl train-source` makes the first one.")
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except LftlError:
        raise
    except (OSError, RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise LftlError(
            f"{path} is damaged or incomplete ({error}). "
            "Copy it again, or repeat the command that wrote it."
        ) from None


def member(group: h5py.Group, name: str) -> Any:
    """A group or dataset that is wholly inside the file, and no larger than it."""
    node = group
    for part in name.split("/"):
        link = node.get(part, getlink=True)
        if not isinstance(link, h5py.HardLink):
            raise ValueError(f"{name} is {'missing' if link is None else 'a link'}")
        node = node[part]
    if isinstance(node, h5py.Dataset):
        if node.is_virtual or node.external:
            raise ValueError(f"{name} points at another file")
        if node.dtype.kind not in "biufS" or node.nbytes > node.id.get_storage_size():
            raise ValueError(f"{name} is not a plain array that is stored in full")
    return node


def read_array(group: h5py.Group, name: str) -> Array:
    return np.asarray(member(group, name)[()])


def read_names(group: h5py.Group, name: str) -> list[str]:
    return os.fsdecode(b"\0".join(names)).split("\0") if (names := _raw(group, name)) else []


def _raw(group: h5py.Group, name: str) -> list[bytes]:
    return read_array(group, name).tolist()


def read_json(group: h5py.Group, name: str) -> Any:
    return json.loads(_raw(group, name)[0])


class Stored(ABC, Generic[T]):
    """A table, or a group of them, left on disk until it is needed."""

    @property
    def shape(self) -> tuple[int, ...]:
        with self._opened() as node:
            return node.shape

    def read(self) -> Any:
        with self._opened() as node:
            if isinstance(node, h5py.Group):
                return {key: read_array(node, key) for key in node}
            return node[()]

    def take(self, rows: Rows) -> Array:
        """Reads a stretch at a time, and none that holds no wanted row."""
        with self._opened() as node:
            taken, order = np.empty((len(rows), *node.shape[1:]), node.dtype), np.argsort(rows)
            stretches = rows[order] * taken[:1].nbytes // _STRETCH_BYTES
            for at in np.split(order, 1 + np.flatnonzero(np.diff(stretches))) if len(rows) else ():
                first, last = rows[at[[0, -1]]]
                taken[at] = node[first : last + 1][rows[at] - first]
            return taken

    @abstractmethod
    def _opened(self) -> AbstractContextManager[Any]: ...


@dataclass(frozen=True)
class InCheckpoint(Stored[T]):
    path: Path
    model_id: str
    name: str

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with reading(self.path) as file:
            if read_json(file, "model")["id"] != self.model_id:
                raise LftlError(f"{self.path} was replaced while it was in use. Open it again.")
            yield member(file, self.name)


def loaded(value: T | Stored[T]) -> T:
    return value.read() if isinstance(value, Stored) else value


def rows_of(table: Array | Stored[Array], rows: Rows) -> Array:
    return table.take(rows) if isinstance(table, Stored) else table[rows]


def parts_of(table: Array | Stored[Array]) -> Iterator[Array]:
    """Consecutive rows, as many at a time as fit in memory with ease."""
    count, *row_shape = table.shape
    for block in blocks(count, rows_at_once(math.prod(row_shape))):
        yield (
            table.take(np.arange(block.start, block.stop))
            if isinstance(table, Stored)
            else table[block]
        )


def rows_at_once(width: int) -> int:
    return max(1, _PART_VALUES // width)
