"""The nearest-neighbour graph of a pool."""

import numpy as np
from scipy import sparse

from lftl.arrays import Floats, Rows, blocks

_NEIGHBOURS = 7
_BLOCK_VALUES = 1 << 22


def nearest(points: Floats, rows: Rows, count: int) -> tuple[Rows, Floats]:
    """For each of `rows`, the `count` other points with the largest cosines, and those cosines."""
    neighbours = np.empty((len(rows), count), np.intp)
    cosines = np.empty((len(rows), count), np.float32)
    for block in blocks(len(rows), max(1, _BLOCK_VALUES // len(points))):
        similar = points[rows[block]] @ points.T
        lines = np.arange(len(similar))
        similar[lines, rows[block]] = -np.inf
        for rank in range(count):  # a few argmax passes beat a partition
            best = neighbours[block, rank] = similar.argmax(axis=1)
            cosines[block, rank] = similar[lines, best]
            similar[lines, best] = -np.inf
    return neighbours, cosines


def neighbour_graph(points: Floats) -> sparse.csr_array:
    """Symmetric, and normalised by degree so that spreading over it converges."""
    size = len(points)
    count = min(_NEIGHBOURS, size - 1)
    neighbours, cosines = nearest(points, np.arange(size), count)
    weights = (cosines.clip(min=1e-3) ** 3).ravel()
    edges = sparse.csr_array(
        (weights, neighbours.ravel(), np.arange(size + 1) * count), (size, size)
    )
    edges = edges + edges.T
    scale = sparse.diags_array(edges.sum(axis=1).clip(min=1e-12) ** -0.5)
    return (scale @ edges @ scale).astype(np.float32)
