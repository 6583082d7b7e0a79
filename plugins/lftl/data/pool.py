"""A pool: images with IDs, and no labels."""

import hashlib
import logging
import os
import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from lftl.data.listing import Places, joined, list_images, resolved
from lftl.data.tables import IMAGES_AND_LABELS, Headings
from lftl.errors import LftlError, some_of
from lftl.store.cache import RowCache
from lftl.utils import progress
from lftl.utils.arrays import Array, Digests, Rows, blocks, digest
from lftl.utils.parallel import in_parallel
from lftl.utils.white_levels import WhiteLevels

_FILES_FOR_THREADS, _FILES_FOR_PROCESSES = 100, 20_000
log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Pool:
    """Rows are ordered by content, so that no file or folder name can sway a result."""

    places: Sequence[str]  # the folders or lists that it was read from, if any
    root: Path
    ids: Sequence[str]
    digests: Digests
    arrays: Mapping[str, Array] = field(default_factory=dict)  # images that are not files
    white: WhiteLevels | None = None  # None until `with_white_levels` has looked

    @property
    def location(self) -> str:
        """The places in words."""
        return some_of(self.places)

    @property
    def is_on_disk(self) -> bool:
        return bool(self.places) and all(Path(place).exists() for place in self.places)

    @property
    def decoding(self) -> tuple[float, ...]:
        """What its pixels depend on besides the files, for the keys of a cache."""
        return tuple(self.white) if self.white and any(self.white) else ()

    def __repr__(self) -> str:
        return f"<Pool: {len(self)} images{' in ' * bool(self.places)}{self.location}>"

    def __len__(self) -> int:
        return len(self.ids)

    def source(self, row: int) -> Path | Array:
        name = self.ids[row]
        return self.arrays[name] if name in self.arrays else self.root / name

    def subset(self, rows: Rows) -> Self:
        return replace(
            self, ids=[self.ids[row] for row in rows.tolist()], digests=self.digests[rows]
        )

    def ordered(self) -> Self:
        by_name = np.array(sorted(range(len(self)), key=self.ids.__getitem__), np.intp)
        return self.subset(by_name[np.argsort(self.digests[by_name], kind="stable")])


def open_pool(places: Places, headings: Headings = IMAGES_AND_LABELS) -> Pool:
    """The images of folders, at any depth, or of lists. Labels in either are dropped here."""
    paths = resolved(places)
    listing, names = (
        joined([list_images(path, headings) for path in paths]),
        [str(path) for path in paths],
    )
    stamps, missing = {}, {}
    for name in listing.entries:
        try:
            stamps[name] = _stamp(f"{listing.root}/{name}")
        except OSError as error:
            missing[name] = str(error.strerror or error)
    report_unreadable(missing)
    if not stamps:
        raise LftlError(f"No image in {some_of(names)} can be read.")
    ids = list(stamps)
    digests = RowCache("digests", str(listing.root)).fetch(
        np.array(list(stamps.values()), np.uint64),
        lambda rows: file_digests([f"{listing.root}/{ids[row]}" for row in rows.tolist()]),
    )
    return Pool(names, listing.root, ids, digests).ordered()


def file_digests(paths: Sequence[str | Path]) -> Digests:
    if len(paths) <= _FILES_FOR_THREADS:
        return np.array(_digests(paths), np.uint64)
    jobs = ((paths[block],) for block in blocks(len(paths), min(len(paths) // 16, 1024)))
    digests = []
    with progress.task("Indexing", len(paths)) as advance:
        for part in in_parallel(_digests, jobs, processes=len(paths) >= _FILES_FOR_PROCESSES):
            digests += part
            advance(len(part))
    return np.array(digests, np.uint64)


def report_unreadable(reasons: Mapping[str, str]) -> None:
    for name, reason in sorted(reasons.items()):
        log.warning("Skipped %s: %s.", name, reason)


def _stamp(path: str) -> int:
    """Changes whenever the file does: the change time moves even if the other time is restored."""
    file = os.stat(path)  # noqa: PTH116 (a Path for each of a million files costs seconds)
    if not stat.S_ISREG(file.st_mode) or not os.access(path, os.R_OK):
        raise OSError("it is not a readable file")
    return digest(os.fsencode(f"{path} {file.st_size} {file.st_mtime_ns} {file.st_ctime_ns}"))


def _digests(paths: Sequence[str | Path]) -> list[int]:
    digests = []
    for path in paths:
        with open(path, "rb") as file:  # noqa: PTH123
            digests.append(int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8]))
    return digests
