"""The samples of a modAL pool, whatever holds them, and a key for each that follows its content."""

import os
from typing import Any

import numpy as np

from lftl.errors import LftlError
from lftl.utils.arrays import Array, Digests, Floats, blocks, digest

_BLOCK_BYTES = 1 << 18


def sample_count(X: Any) -> int:
    if isinstance(X, dict):
        return sample_count(next(iter(X.values())))
    return X.shape[0] if hasattr(X, "shape") else len(X)


def as_array(values: Any) -> Array:
    if hasattr(values, "detach"):  # a tensor, known without importing torch
        values = values.detach().cpu()
        values = values.float() if "bfloat16" in str(values.dtype) else values
    return np.asarray(values.toarray() if hasattr(values, "toarray") else values)


def sample_keys(X: Any) -> Digests:
    """Equal samples get equal keys, in any process."""
    if isinstance(X, dict):
        return _hash_rows(np.column_stack([sample_keys(X[name]) for name in sorted(X)]))
    if hasattr(X, "tocsr"):
        rows = X.tocsr().sorted_indices()
        pairs = np.column_stack([rows.indices, rows.data]).astype(np.float64)
        return np.array(
            [digest(part.tobytes()) for part in np.split(pairs, rows.indptr[1:-1])], np.uint64
        )
    try:
        array = as_array(X)
    except ValueError:  # samples of different shapes
        return np.array([digest(_content(sample)) for sample in X], np.uint64)
    if array.dtype.kind in "biuf":
        return _hash_rows(array)
    return np.array([digest(_content(sample)) for sample in array.tolist()], np.uint64)


def as_features(X: Any) -> Floats:
    """(N, D) float32: each sample's own numbers."""
    try:
        array = as_array(X)
        return array.reshape(len(array), -1).astype(np.float32, copy=False)
    except (TypeError, ValueError):
        raise LftlError(
            "This strategy needs features, and these samples are not numbers. "
            "Use a VPAClassifier, or a Pipeline with on_transformed=True."
        ) from None


def _content(sample: Any) -> bytes:
    if isinstance(sample, str | bytes | os.PathLike):
        return os.fsencode(sample)
    if isinstance(sample, list | tuple):
        return b"\0".join(_content(part) for part in sample)
    array = as_array(sample)
    return repr(sample).encode() if array.dtype.kind == "O" else array.tobytes()


def _hash_rows(array: Array) -> Digests:
    """A multilinear hash, which runs at memory speed where a call per row would dwarf the model."""
    array = array.reshape(len(array), -1)
    width = array[:1].nbytes
    words = -(-width // 8)
    multipliers = np.random.PCG64(0).random_raw(words) | np.uint64(1)
    keys = np.empty(len(array), np.uint64)
    for block in blocks(len(array), max(1, _BLOCK_BYTES // width)):
        raw = np.ascontiguousarray(array[block]).view(np.uint8)
        packed = (np.pad(raw, ((0, 0), (0, -width % 8))) if width % 8 else raw).view(np.uint64)
        # Round floats differ only in their top bits, which a product alone would overflow away.
        mixed = packed >> np.uint64(32)
        mixed ^= packed
        keys[block] = np.einsum("ij,j->i", mixed, multipliers)
    return keys
