"""A disk cache of array rows, found by the digest of the image that they came from.

Each producer (a preprocessing, a model) has a folder of immutable shards, so commands can share
the cache without locks. A row that is absent or damaged is computed again.
"""

import hashlib
import os
import secrets
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import platformdirs

from lftl.arrays import Array, Digests, Mask, Rows
from lftl.errors import LftlError
from lftl.store.atomic import atomic_path
from lftl.store.hdf5 import writing

_LAYOUT = 1  # raise this when the same producer would now give other rows
_SHARD_BYTES = 32 << 20
_CHUNK_BYTES = 64 << 10
_OPEN_SHARDS = 48
_DEFAULT_LIMIT_GB = 20.0
_in_use: "weakref.WeakSet[RowCache]" = weakref.WeakSet()


def cache_folder() -> Path:
    return Path(os.environ.get("LFTL_CACHE") or platformdirs.user_cache_dir("lftl"))


def cache_limit() -> int:
    """The most bytes that the cache may hold."""
    gigabytes = os.environ.get("LFTL_CACHE_GB", _DEFAULT_LIMIT_GB)
    try:
        return int(float(gigabytes) * 1e9)
    except (ValueError, OverflowError):
        raise LftlError(f"LFTL_CACHE_GB is {gigabytes!r}, but must be a number.") from None


def cached_shards() -> dict[Path, os.stat_result]:
    """Every file that lftl put in the cache, least recently used first."""
    shards = {}
    for path in cache_folder().glob("*/*.lftl-rows*"):
        with suppress(FileNotFoundError):
            shards[path] = path.stat()
    return dict(sorted(shards.items(), key=lambda shard: shard[1].st_mtime))


def remove_shard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
        path.parent.rmdir()  # succeeds only once the folder is empty


class RowCache:
    """The cached rows of one producer. `producer` names all that the rows depend on."""

    def __init__(self, kind: str, *producer: object) -> None:
        name = hashlib.sha256(repr((_LAYOUT, producer)).encode()).hexdigest()[:24]
        self.folder = cache_folder() / f"{kind}-{name}"
        self.full = False
        self._places: dict[int, tuple[Path, int]] = {}
        self._open: dict[Path, h5py.Dataset] = {}
        for path in sorted(self.folder.glob("*.lftl-rows")):
            self._index(path)
        _in_use.add(self)

    def holds(self, keys: Digests) -> Mask:
        return np.fromiter((key in self._places for key in keys.tolist()), bool, len(keys))

    def add(self, batches: Iterable[tuple[Digests, Array]]) -> None:
        """Store rows as they arrive. Once there is no room, `full` is set and rows are dropped."""
        for keys, rows in _shards_of(batches):
            self.full = self.full or not (_make_room(rows.nbytes) and self._write(keys, rows))

    def take(self, keys: Digests, compute: Callable[[Rows], Array]) -> Array:
        """The rows for at least one key. `compute` gives those at the positions not cached."""
        by_shard: dict[Path | None, list[tuple[int, int]]] = {}
        for position, key in enumerate(keys.tolist()):
            path, row = self._places.get(key, (None, 0))
            by_shard.setdefault(path, []).append((position, row))
        parts, absent = [], []
        for path, places in by_shard.items():
            positions, rows = np.array(places).T
            values = self._read(path, rows) if path else None
            if values is None:
                absent.append(positions)
            else:
                parts.append((positions, values))
        if absent:
            positions = np.sort(np.concatenate(absent))
            parts.append((positions, compute(positions)))
        taken = np.empty((len(keys), *parts[0][1].shape[1:]), parts[0][1].dtype)
        for positions, values in parts:
            taken[positions] = values
        return taken

    def fetch(self, keys: Digests, compute: Callable[[Rows], Array]) -> Array:
        """Like `take`, and also store what had to be computed."""

        def compute_and_store(positions: Rows) -> Array:
            rows = compute(positions)
            self.add([(keys[positions], rows)])
            return rows

        return self.take(keys, compute_and_store)

    def _index(self, path: Path) -> None:
        try:
            with h5py.File(path, locking=False) as shard:
                keys = shard["keys"][()].tolist()
        except (OSError, KeyError, RuntimeError):
            remove_shard(path)
            return
        self._places.update((key, (path, row)) for row, key in enumerate(keys))
        with suppress(OSError):
            os.utime(path)

    def _read(self, path: Path, rows: Rows) -> Array | None:
        try:
            if path not in self._open:
                if len(self._open) >= _OPEN_SHARDS:
                    self._open.popitem()[1].file.close()
                self._open[path] = h5py.File(path, locking=False, rdcc_nbytes=0)["rows"]
            dataset = self._open[path]
            if dataset.chunks[0] == 1:
                return np.stack([dataset[row] for row in rows.tolist()])
            return dataset[rows.min() : rows.max() + 1][rows - rows.min()]
        except (OSError, KeyError, RuntimeError):
            self._places = {key: at for key, at in self._places.items() if at[0] != path}
            remove_shard(path)
            return None

    def _write(self, keys: Digests, rows: Array) -> bool:
        path = self.folder / f"{time.time_ns()}-{secrets.token_hex(4)}.lftl-rows"  # later rows win
        chunks = (int(np.clip(_CHUNK_BYTES // rows[0].nbytes, 1, len(rows))), *rows.shape[1:])
        try:
            with atomic_path(path, durable=False) as partial, writing(partial) as shard:
                shard.create_dataset("keys", data=keys, fletcher32=True)
                shard.create_dataset("rows", data=rows, chunks=chunks, fletcher32=True)
        except (OSError, RuntimeError, LftlError):
            return False
        self._index(path)
        return True


def _shards_of(batches: Iterable[tuple[Digests, Array]]) -> Iterator[tuple[Digests, Array]]:
    keys, rows, size = [], [], 0
    for batch_keys, batch_rows in batches:
        keys.append(batch_keys)
        rows.append(batch_rows)
        size += batch_rows.nbytes
        if size >= _SHARD_BYTES:
            yield np.concatenate(keys), np.concatenate(rows)
            keys, rows, size = [], [], 0
    if size:
        yield np.concatenate(keys), np.concatenate(rows)


def _make_room(size: int) -> bool:
    """Evict the least recently used shards, but none that this process is reading."""
    shards, spared = cached_shards(), {cache.folder for cache in _in_use}
    excess = size + sum(stat.st_size for stat in shards.values()) - cache_limit()
    for path, stat in shards.items():
        if excess > 0 and path.parent not in spared:
            remove_shard(path)
            excess -= stat.st_size
    return excess <= 0
