"""Image paths and arrays from Python, as rows of a pool."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lftl.data.listing import is_folder, is_image_name
from lftl.data.pool import Pool, file_digests
from lftl.errors import LftlError, some_of
from lftl.utils.arrays import Array, Rows, digest

_ARRAY, _LISTS = "array:", (".txt", ".csv", ".tsv")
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
            name = f"{_ARRAY}{_digest(pixels):016x}"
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


def names_places(source: object) -> bool:
    """Whether it is one path, or several of which some are folders or lists rather than images."""
    if isinstance(source, str | os.PathLike):
        return True
    items = source if isinstance(source, list | tuple) else ()
    paths = (os.fspath(item) for item in items if isinstance(item, str | os.PathLike))
    return any(
        is_folder(Path(p)) or p.lower().endswith(_LISTS) for p in paths if not is_image_name(p)
    )


def pool_of_samples(samples: Any) -> Pool:
    """Paths keep their names. Images in memory go by their position, and are read when needed.

    Any labels that a data set holds are dropped here.
    """
    for files in (getattr(samples, name, None) for name in ("samples", "imgs")):
        if isinstance(files, list) and files and isinstance(files[0][0], str):  # an ImageFolder
            samples = [file for file, _ in files]
    if isinstance(samples, Mapping) or not hasattr(samples, "__getitem__"):
        raise LftlError(
            f"A pool cannot be of the type {type(samples).__name__}. Give a folder, a zip, a list "
            "of paths or images, or a data set."
        )
    if not len(samples):
        raise LftlError("The pool holds no images.")
    if isinstance(samples[0], str | os.PathLike):
        return including(EMPTY_POOL, samples)[0]
    images = _ByPosition(samples)
    if _digest(images["0"]) != _digest(images["0"]):
        raise LftlError("The data set changes its images at random. Give it without a transform.")
    digests = np.array([_digest(images[name]) for name in images], np.uint64)
    return Pool((), Path(), list(images), digests, images).ordered()


class _ByPosition(Mapping[str, Array]):
    def __init__(self, samples: Any) -> None:
        self._samples = samples

    def __len__(self) -> int:
        return len(self._samples)

    def __iter__(self) -> Iterator[str]:
        return map(str, range(len(self)))

    def __contains__(self, name: object) -> bool:
        return str(name).isdecimal() and int(str(name)) < len(self)

    def __getitem__(self, name: str) -> Array:
        item = self._samples[int(name)]
        if isinstance(item, Mapping):  # a row of a Hugging Face data set
            found = [key for key, value in item.items() if hasattr(value, "getexif")]
            found = found or [key for key in ("image", "img", "pixel_values") if key in item]
            if len(found) != 1:
                raise LftlError(f"A row must hold one image, but has {some_of([*map(str, item)])}.")
            item = item[found[0]]
        return _as_pixels(item[0] if isinstance(item, tuple) else item)


def _digest(pixels: Array) -> int:
    return digest(repr(pixels.shape).encode() + pixels.tobytes())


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
    if hasattr(sample, "getexif") and sample.mode[0] not in "IF":  # Pillow's, of 8 bits
        from lftl.data.decode import upright_rgb

        sample = upright_rgb(sample)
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
