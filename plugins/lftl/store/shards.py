"""One immutable file of the cache: rows, and a key and a checksum for each."""

import math
import secrets
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from lftl.errors import LftlError
from lftl.store.atomic import atomic_path
from lftl.store.cache_folder import SUFFIX, make_room
from lftl.store.hdf5 import writing
from lftl.utils.arrays import Array, Digests, Rows

SHARD_BYTES = 32 << 20
_GAP_BYTES = 64 << 10  # reading through a gap this small beats another system call


@dataclass(frozen=True)
class ShardWriter:
    """Can be sent to another process."""

    folder: Path
    in_use: Collection[Path]

    def make_room(self, size: int) -> bool:
        return make_room(self.folder / SUFFIX, size, self.in_use)

    def write(self, keys: Digests, rows: Array) -> bool:
        """Whether there was room."""
        path = self.folder / f"{time.time_ns()}-{secrets.token_hex(4)}{SUFFIX}"  # later rows win
        if not self.make_room(rows.nbytes):
            return False
        try:
            with atomic_path(path, durable=False) as partial, writing(partial) as file:
                file.create_dataset("keys", data=keys, fletcher32=True)
                file.create_dataset("sums", data=_sums(rows), fletcher32=True)
                file.create_dataset("rows", data=rows)
        except (OSError, RuntimeError, LftlError):
            return False
        return True


class Shard:
    """Reads rows straight from their offset, because h5py lets only one thread read at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with h5py.File(path, locking=False) as file:
            self.keys, self._sums, rows = file["keys"][()], file["sums"][()], file["rows"]
            self.row_shape, self.dtype = rows.shape[1:], rows.dtype
            self._offset = rows.id.get_offset()
        self._row_bytes = math.prod(self.row_shape) * self.dtype.itemsize

    def read(self, rows: Rows, out: Array, positions: Rows) -> bool:
        """Put the ascending `rows` at these `positions` of `out`. False if the file is damaged."""
        starts = [0, *(1 + np.flatnonzero(np.diff(rows) > max(1, _GAP_BYTES // self._row_bytes)))]
        try:
            with self.path.open("rb", buffering=0) as file:
                for start, end in zip(starts, [*starts[1:], len(rows)], strict=True):
                    wanted, to = rows[start:end], positions[start:end]
                    first, count = wanted[0], wanted[-1] + 1 - wanted[0]
                    in_place = (np.diff(to) == 1).all() and (np.diff(wanted) == 1).all()
                    span = (
                        out[to[0] :][:count]
                        if in_place
                        else np.empty_like(out[:1], shape=(count, *self.row_shape))
                    )
                    file.seek(self._offset + first * self._row_bytes)
                    whole = file.readinto(span.data) == span.nbytes
                    if not whole or (_sums(span) != self._sums[first : first + count]).any():
                        return False
                    if not in_place:
                        out[to] = span[wanted - first]
        except OSError:
            return False
        return True


def _sums(rows: Array) -> Digests:
    """The sum of each row's words. It catches lost pages and flipped bits at memory's speed."""
    flat = np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)
    return flat.view(f"u{math.gcd(flat.shape[1], 8)}").sum(axis=1, dtype=np.uint64)
