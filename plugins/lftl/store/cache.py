"""A disk cache of array rows, found by the digest of the image that they came from.

Each producer (a preprocessing, a model) has a folder of immutable shards, so commands can share
the cache without locks. A row that is absent or damaged is computed again.
"""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from lftl.store.cache_folder import SUFFIX, files_in, folder_for, remove_file
from lftl.store.shards import SHARD_BYTES, Shard, ShardWriter
from lftl.utils.arrays import Array, Digests, Mask, Rows, blocks, find_in_sorted

_READ_BYTES, _READERS = 8 << 20, 8  # for one thread
_in_use: "weakref.WeakSet[RowCache]" = weakref.WeakSet()


def folders_in_use() -> set[Path]:
    return {cache.folder for cache in _in_use}


class RowCache:
    """The cached rows of one producer. `producer` names all that the rows depend on."""

    def __init__(self, kind: str, *producer: object) -> None:
        self.folder, self.full = folder_for(kind, *producer), False
        self._shards: list[Shard] = []
        self.refresh()
        _in_use.add(self)

    def refresh(self) -> None:
        """Notice the shards that have been written or removed since."""
        known, self._shards = {shard.path: shard for shard in self._shards}, []
        for path in sorted(files_in(self.folder, f"*{SUFFIX}"), reverse=True):  # the latest first
            try:
                self._shards.append(known.get(path) or Shard(path))
            except (OSError, KeyError, RuntimeError):
                remove_file(path)
            with suppress(OSError):
                os.utime(path)
        keys = [shard.keys for shard in self._shards]
        self._starts = np.cumsum([0, *map(len, keys)])
        self._keys, self._places = np.unique(
            np.concatenate([np.empty(0, np.uint64), *keys]), return_index=True
        )

    def writer(self) -> ShardWriter:
        return ShardWriter(self.folder, folders_in_use())

    def holds(self, keys: Digests) -> Mask:
        return find_in_sorted(keys, self._keys) >= 0

    def add(self, batches: Iterable[tuple[Digests, Array]]) -> None:
        """Store rows as they arrive. Once there is no room, `full` is set and rows are dropped."""
        for keys, rows in _shards_of(batches):
            self.full = self.full or not self.writer().write(keys, rows)
        self.refresh()

    def take(
        self, keys: Digests, compute: Callable[[Rows], Array], out: Array | None = None
    ) -> Array:
        """The rows for at least one key. `compute` gives those at the positions not cached."""
        found = find_in_sorted(keys, self._keys)
        if len(held := np.flatnonzero(found >= 0)):
            if out is None:
                out = np.empty((len(keys), *self._shards[0].row_shape), self._shards[0].dtype)
            for lost in self._read(self._places[found[held]], out, held):
                found[lost] = -1
        if len(absent := np.flatnonzero(found < 0)):
            if out is None:
                return compute(absent)
            out[absent] = compute(absent)
        assert out is not None
        return out

    def fetch(self, keys: Digests, compute: Callable[[Rows], Array]) -> Array:
        """Like `take`, and also store what had to be computed."""

        def compute_and_store(positions: Rows) -> Array:
            rows = compute(positions)
            per_shard = max(1, SHARD_BYTES // rows[:1].nbytes)
            self.add((keys[positions[at]], rows[at]) for at in blocks(len(rows), per_shard))
            return rows

        return self.take(keys, compute_and_store)

    def _read(self, places: Rows, out: Array, positions: Rows) -> list[Rows]:
        """Fill these positions of `out`, and give those whose shard turned out damaged."""
        order = np.argsort(places, kind="stable")
        places, positions = places[order], positions[order]

        def read(block: slice) -> list[Rows]:
            lost, ends = [], block.start + np.searchsorted(places[block], self._starts)
            for number in np.flatnonzero(np.diff(ends)):
                shard, at = self._shards[number], slice(*ends[number : number + 2])
                if not shard.read(places[at] - self._starts[number], out, positions[at]):
                    remove_file(shard.path)
                    lost.append(positions[at])
            return lost

        parts = list(blocks(len(places), max(1, _READ_BYTES // out[:1].nbytes)))
        if len(parts) == 1:
            lost = read(parts[0])
        else:
            with ThreadPoolExecutor(_READERS) as threads:
                lost = [at for part in threads.map(read, parts) for at in part]
        if lost:
            self.refresh()
        return lost


def _shards_of(batches: Iterable[tuple[Digests, Array]]) -> Iterator[tuple[Digests, Array]]:
    """Copied into one buffer, because many small arrays kept during a pass fragment the heap."""
    keys, rows, count = np.empty(0, np.uint64), np.empty(0), 0
    for batch_keys, batch_rows in batches:
        if count + len(batch_keys) > len(keys):
            if count:
                yield keys[:count], rows[:count]
            room, count = max(len(batch_keys), SHARD_BYTES // 2 // batch_rows[:1].nbytes), 0
            keys = np.empty(room, np.uint64)
            rows = np.empty((room, *batch_rows.shape[1:]), batch_rows.dtype)
        at = slice(count, count := count + len(batch_keys))
        keys[at], rows[at] = batch_keys, batch_rows
    if count:
        yield keys[:count], rows[:count]
