"""Array types and the few operations on them that every layer shares."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]
Digests = NDArray[np.uint64]
NO_ROWS: Rows = np.empty(0, np.intp)
_BLOCK_VALUES = 1 << 20


@dataclass(frozen=True)
class LazyRows:
    """Stands in for `take(rows)`, and fetches only the part that is indexed."""

    take: Callable[[Rows], Floats]
    rows: Rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, at: slice | Rows) -> Floats:
        return self.take(self.rows[at])


Table = Floats | LazyRows


def digest(content: bytes | memoryview) -> int:
    """A 64-bit name for some content."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def find(wanted: Digests, known: Digests) -> Rows:
    """For each wanted key, a row of `known` that has it, or -1."""
    if not len(known):
        return np.full(len(wanted), -1, np.intp)
    order = np.argsort(known, kind="stable")
    rows = find_in_sorted(wanted, known[order])
    return np.where(rows >= 0, order[rows], -1)


def find_in_sorted(wanted: Digests, known: Digests) -> Rows:
    if not len(known):
        return np.full(len(wanted), -1, np.intp)
    rows = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    return np.where(known[rows] == wanted, rows, -1)


def blocks(count: int, size: int) -> Iterator[slice]:
    """Consecutive slices that cover `count` rows."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def row_blocks(table: Table) -> Iterator[slice]:
    """Slices of a few megabytes each, however wide the rows are."""
    return blocks(len(table), max(1, _BLOCK_VALUES // table[:1].shape[1]))


def softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def logits_of(classifier: Floats, features: Floats) -> Floats:
    """(N, C) from a (C, D + 1) classifier, whose last column is the bias, and (N, D) features."""
    return features @ classifier[:, :-1].T + classifier[:, -1]


def unit_rows(features: Floats) -> Floats:
    return features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-12)
