"""A pool's pixels: decoded and resized once, then streamed from the cache."""

import io
import math
from typing import BinaryIO

import numpy as np
from PIL import UnidentifiedImageError

from lftl.config.preprocessing import Preprocessing, sides
from lftl.data.decode import model_pixels
from lftl.data.image_files import DECODE_ERRORS
from lftl.data.pool import Pool, report_unreadable
from lftl.errors import LftlError
from lftl.store.cache import RowCache
from lftl.store.cache_folder import PIXELS
from lftl.store.shards import SHARD_BYTES, ShardWriter
from lftl.utils import progress
from lftl.utils.arrays import Array, Rows, blocks, digest
from lftl.utils.limits import MAX_IMAGE_BYTES
from lftl.utils.parallel import in_parallel, worker_count
from lftl.utils.white_levels import UNKNOWN

Failures = dict[str, str]  # the reason, by image ID
_IMAGES_FOR_PROCESSES = 4000


class Pixels:
    """For a pool whose images are known to be `readable`."""

    def __init__(self, pool: Pool, preprocessing: Preprocessing) -> None:
        self.pool, self.preprocessing = pool, preprocessing
        self.shape = _shape(preprocessing)
        self.cache = RowCache(PIXELS, preprocessing, *pool.decoding)

    def take(self, rows: Rows, out: Array | None = None) -> Array:
        """(len(rows), height, width, channels) uint8."""
        return self.cache.take(self.pool.digests[rows], lambda at: self._decoded(rows[at]), out)

    def decode_ahead(self, rows: Rows) -> None:
        """Fill the cache with these rows, as far as it has room."""
        _refuse(self._fill_cache(rows, check_all=False))

    def _fill_cache(self, rows: Rows, check_all: bool) -> Failures:
        new, failures = rows[~self.cache.holds(self.pool.digests[rows])], Failures()
        if not len(new):
            return failures
        parts, writer = self._parts(new), self.cache.writer()
        jobs = ((part, self.preprocessing, writer, check_all) for part in parts)
        processes = len(new) >= _IMAGES_FOR_PROCESSES and not self.pool.arrays
        with progress.task("Decoding", len(new)) as advance:
            for part, failed in zip(
                parts, in_parallel(_store, jobs, processes=processes), strict=True
            ):
                failures |= failed
                advance(len(part))
        self.cache.refresh()
        return failures

    def _decoded(self, rows: Rows) -> Array:
        jobs = ((part, self.preprocessing) for part in self._parts(rows))
        images, failures = zip(*in_parallel(_decode, jobs, processes=False), strict=True)
        _refuse(*failures)
        return np.concatenate(images)

    def _parts(self, rows: Rows) -> list[Pool]:
        """Each fits a shard, and there are enough to keep every core busy to the end."""
        size = min(SHARD_BYTES // math.prod(self.shape), len(rows) / (4 * worker_count()), 4096)
        return [self.pool.subset(rows[block]) for block in blocks(len(rows), math.ceil(size))]


def readable(pool: Pool, preprocessing: Preprocessing) -> Pool:
    """The pool without the images that cannot be decoded, which are reported."""
    failures = Pixels(pool, preprocessing)._fill_cache(np.arange(len(pool)), check_all=True)
    report_unreadable(failures)
    return pool.subset(np.flatnonzero([name not in failures for name in pool.ids]))


def _shape(preprocessing: Preprocessing) -> tuple[int, int, int]:
    return *sides(preprocessing.resize), preprocessing.channels


def _refuse(*failures: Failures) -> None:
    for name, reason in (failure for part in failures for failure in part.items()):
        raise LftlError(
            f"{name} cannot be read ({reason}). If the pool has changed or moved, "
            "run this again with --pool."
        )


def _store(
    pool: Pool, preprocessing: Preprocessing, writer: ShardWriter, check_all: bool
) -> Failures:
    if not check_all and not writer.make_room(len(pool) * math.prod(_shape(preprocessing))):
        return {}
    images, failures = _decode(pool, preprocessing)
    if (decoded := np.array([name not in failures for name in pool.ids])).any():
        writer.write(pool.digests[decoded], images[decoded] if failures else images)
    return failures


def _decode(pool: Pool, preprocessing: Preprocessing) -> tuple[Array, Failures]:
    images = np.empty((len(pool), *_shape(preprocessing)), np.uint8)
    failures = {}
    for row, name in enumerate(pool.ids):
        try:
            images[row] = model_pixels(_content(pool, row), preprocessing, pool.white or UNKNOWN)
        except UnidentifiedImageError:
            failures[name] = "not an image, or in a format that lftl cannot read"
        except DECODE_ERRORS as error:
            failures[name] = str(error).rstrip(".")
    return images, failures


def _content(pool: Pool, row: int) -> BinaryIO | Array:
    """Checked against the digest, or the cache would keep one picture under another's name."""
    source = pool.source(row)
    if isinstance(source, np.ndarray):
        return source
    if source.stat().st_size > MAX_IMAGE_BYTES:
        raise ValueError(f"it is over the limit of {MAX_IMAGE_BYTES // 10**6:,} MB")
    if digest(content := source.read_bytes()) != pool.digests[row]:
        raise ValueError("it has changed since the pool was read")
    return io.BytesIO(content)
