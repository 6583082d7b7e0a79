"""Image paths and arrays from Python, as rows of a pool."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lftl.data.pool import Pool, file_digests
from lftl.errors import LftlError
from lftl.utils.arrays import Array, Rows, digest

_ARRAY = "array:"
EMPTY_POOL = Pool((), Path(), [], np.empty(0, np.uint64))


def including(pool: Pool, samples: Any) -> tuple[Pool, Rows]:
    """The pool with any of `samples` that it lacks, and each sample's row in it."""
    if isinstance(samples, str | os.PathLike):
        raise LftlError(f"{samples} is one path. Give a list or array of images.")
    known = set(pool.ids)
    names, files, arrays = [], {}, {}
    for sample in samples:
        if isinstance(sample, str | os.PathLike):
            name, path = _identify(os.fspath(sample), pool, known)
            if name not in known:
                files[name] = path
        else:
            pixels = _as_pixels(sample)
            name = f"{_ARRAY}{digest(repr(pixels.shape).encode() + pixels.tobytes()):016x}"
            if name not in known:
                arrays[name] = pixels
        names.append(name)
    if files or arrays:
        of_arrays = np.array([int(name.removeprefix(_ARRAY), 16) for name in arrays], np.uint64)
        pool = replace(
            pool,
            ids=[*pool.ids, *files, *arrays],
            digests=np.concatenate([pool.digests, file_digests(list(files.values())), of_arrays]),
            arrays={**pool.arrays, **arrays},
            white=None,
        ).ordered()
    rows = {name: row for row, name in enumerate(pool.ids)}
    return pool, np.array([rows[name] for name in names], np.intp)


def _identify(text: str, pool: Pool, known: set[str]) -> tuple[str, Path]:
    """A pool ID for a path or an ID. A file outside the pool's folder goes by its full path."""
    path = Path(text)
    if text in known and not path.exists():
        return text, pool.root / text
    if not path.is_file():
        raise LftlError(f"{text} is neither a file nor the ID of an image in the pool.")
    for full in (path.absolute(), path.parent.resolve() / path.name):
        if pool.places and full.is_relative_to(pool.root) and ".." not in full.parts:
            return full.relative_to(pool.root).as_posix(), full
    return str(full), full


def _as_pixels(sample: Any) -> Array:
    """uint8 (H, W) or (H, W, 3 or 4), from that, channels first, or floats from 0 to 1."""
    image = np.asarray(sample)
    if image.ndim == 3 and image.shape[0] in (1, 3, 4) and image.shape[2] not in (1, 3, 4):
        image = image.transpose(1, 2, 0)
    if image.ndim == 3 and image.shape[2] == 1:
        image = image[..., 0]
    if not image.size or not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (3, 4))):
        raise LftlError(
            f"A sample has shape {image.shape}, but must be an image of 1, 3 or 4 channels."
        )
    white = 1 if image.dtype.kind in "fb" else 255
    if image.dtype.kind not in "fbiu" or not 0 <= image.min() <= image.max() <= white:
        raise LftlError(
            "An image array must hold integers from 0 to 255 or floats from 0 to 1. "
            "Leave out normalisation: the checkpoint does its own."
        )
    return image if image.dtype == np.uint8 else np.rint(image * (255 / white)).astype(np.uint8)
