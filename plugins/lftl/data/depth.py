"""Finding a pool's white levels once, so that all its pictures are scaled alike."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from lftl.data.pool import Pool
from lftl.store.cache import RowCache
from lftl.utils.arrays import Floats, Rows, blocks
from lftl.utils.parallel import in_parallel
from lftl.utils.white_levels import UNKNOWN, WhiteLevels

_MAY_BE_DEEP = (".png", ".tif", ".tiff", ".pgm")
_FILES_AT_ONCE = 64
log = logging.getLogger(__name__)


def with_white_levels(pool: Pool, setting: float, recorded: WhiteLevels = UNKNOWN) -> Pool:
    """The pool with `white`: the `setting` if not 0, else what its pictures and `recorded` need."""
    if pool.white is not None:
        return pool
    if not any(measured := _measured(pool)):
        return replace(pool, white=UNKNOWN)
    wanted = WhiteLevels(setting, setting) if setting else measured.widest(recorded)
    white = WhiteLevels(*(level * bool(used) for level, used in zip(wanted, measured, strict=True)))
    levels = " and ".join(f"{level:g}" for level in dict.fromkeys(white) if level)
    log.info("In pictures of over 8 bits, %s is white. --set white_level=N changes that.", levels)
    return replace(pool, white=white)


def _measured(pool: Pool) -> WhiteLevels:
    rows = np.flatnonzero([name.lower().endswith(_MAY_BE_DEEP) for name in pool.ids])
    if not len(rows):
        return UNKNOWN

    def compute(at: Rows) -> Floats:
        files = [pool.root / pool.ids[row] for row in rows[at]]
        jobs = ((files[block],) for block in blocks(len(files), _FILES_AT_ONCE))
        return np.concatenate(list(in_parallel(_levels, jobs, processes=False)))

    return WhiteLevels(*RowCache("white").fetch(pool.digests[rows], compute).max(axis=0).tolist())


def _levels(files: list[Path]) -> Floats:
    from lftl.data.image_files import deep_pixels  # loads Pillow

    levels = np.zeros((len(files), len(UNKNOWN)))
    for index, file in enumerate(files):
        with suppress(Exception):  # decoding names an unreadable file later
            if (values := deep_pixels(file)) is not None:
                levels[index] = WhiteLevels.of(values)
    return levels
