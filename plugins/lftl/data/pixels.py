"""A pool's pixels: decoded and resized once, then streamed from the cache."""

import io
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

import numpy as np
from PIL import UnidentifiedImageError

from lftl import progress
from lftl.arrays import Array, Digests, Rows, blocks, digest
from lftl.data.decode import DECODE_ERRORS, model_pixels
from lftl.data.pool import Pool, report_unreadable
from lftl.errors import LftlError
from lftl.preprocessing import Preprocessing
from lftl.store.cache import RowCache

MAX_IMAGE_BYTES = 1_000_000_000
_BLOCK = 128


class Pixels:
    """Decodes what the cache lacks. `pool` is the given pool without its unreadable images."""

    def __init__(self, pool: Pool, preprocessing: Preprocessing) -> None:
        self.pool, self.preprocessing = pool, preprocessing
        self._cache = RowCache("pixels", preprocessing)
        unreadable: dict[str, str] = {}
        self._cache.add(self._decode_new(unreadable))
        if unreadable:
            report_unreadable(unreadable)
            self.pool = pool.subset(np.flatnonzero([name not in unreadable for name in pool.ids]))

    def take(self, rows: Rows) -> Array:
        """(len(rows), resize, resize, 3) uint8."""
        return self._cache.take(self.pool.digests[rows], lambda at: self._decode_again(rows[at]))

    def _decode_new(self, unreadable: dict[str, str]) -> Iterator[tuple[Digests, Array]]:
        new = np.flatnonzero(~self._cache.holds(self.pool.digests))
        with progress.task("Decoding", len(new)) as advance:
            for block in blocks(len(new), _BLOCK):
                images, failures = self._decode(new[block])
                unreadable.update(failures)
                if images:
                    yield self.pool.digests[list(images)], np.stack(list(images.values()))
                advance(len(new[block]))

    def _decode_again(self, rows: Rows) -> Array:
        images, failures = self._decode(rows)
        for name, reason in failures.items():
            raise LftlError(f"{name} changed while lftl was running ({reason}). Run it again.")
        return np.stack([images[row] for row in rows.tolist()])

    def _content(self, row: int) -> BinaryIO | Array:
        """Checked against the digest, or the cache would keep one picture under another's name."""
        source = self.pool.source(row)
        if isinstance(source, np.ndarray):
            return source
        if source.stat().st_size > MAX_IMAGE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_IMAGE_BYTES // 10**6:,} MB")
        if digest(content := source.read_bytes()) != self.pool.digests[row]:
            raise ValueError("it has changed since the pool was read")
        return io.BytesIO(content)

    def _decode(self, rows: Rows) -> tuple[dict[int, Array], dict[str, str]]:
        images, failures = {}, {}

        def decode(row: int) -> None:
            try:
                images[row] = model_pixels(self._content(row), self.preprocessing)
            except UnidentifiedImageError:
                failures[self.pool.ids[row]] = "not an image, or in a format that lftl cannot read"
            except DECODE_ERRORS as error:
                failures[self.pool.ids[row]] = str(error).rstrip(".")

        # Pillow releases the interpreter lock. The cap bounds memory for very large pictures.
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as threads:
            list(threads.map(decode, rows.tolist()))
        return dict(sorted(images.items())), failures


def all_pixels(pool: Pool, preprocessing: Preprocessing) -> Pixels:
    """For a pool whose rows are already fixed, so that none may drop out."""
    pixels = Pixels(pool, preprocessing)
    if len(pixels.pool) < len(pool):
        raise LftlError("The pool has changed or moved. Run this again with --pool.")
    return pixels
