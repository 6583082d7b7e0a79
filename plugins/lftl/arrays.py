"""Array types and the few operations on them that every layer shares."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]
Digests = NDArray[np.uint64]


def digest(content: bytes) -> int:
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


def softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def unit_rows(features: Floats) -> Floats:
    return features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-12)
