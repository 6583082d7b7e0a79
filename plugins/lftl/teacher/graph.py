"""The nearest-neighbour graph of a pool."""

import numpy as np
from scipy import sparse

from lftl.config.settings import Recipe
from lftl.store.cache import RowCache
from lftl.utils.arrays import Floats, Rows, blocks, digest, row_blocks
from lftl.utils.parallel import in_parallel, worker_count

_BLOCK_VALUES = 1 << 22
_INDEX, _REGIONS = "HNSW16,SQfp16", 500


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


def nearly_nearest(points: Floats, count: int, breadth: int) -> tuple[Rows, Floats]:
    """`nearest` for all rows, from an index. It finds over 90% of the true neighbours."""

    def search(rows: Rows) -> Rows:
        # In a process of its own, because faiss and torch each bring an OpenMP, which can clash.
        (found,) = in_parallel(_search, [(points, count, breadth, worker_count())], processes=True)
        return found[rows]

    cache = RowCache(
        "neighbours", digest(np.ascontiguousarray(points).data), count, _INDEX, breadth
    )
    neighbours = cache.fetch(np.arange(len(points), dtype=np.uint64), search)
    cosines = [
        np.einsum("ie,ike->ik", points[block], points[neighbours[block]])
        for block in blocks(len(points), 1024)
    ]
    return neighbours, np.concatenate(cosines)


def _search(points: Floats, count: int, breadth: int, threads: int) -> Rows:
    import faiss

    faiss.omp_set_num_threads(threads)
    index = faiss.index_factory(points.shape[1], _INDEX, faiss.METRIC_INNER_PRODUCT)
    faiss.ParameterSpace().set_index_parameter(index, "efSearch", breadth)
    index.add(points)
    # Searching region by region keeps the index's pages in the processor's cache.
    regions = points[:: max(1, len(points) // _REGIONS)]
    order = np.argsort(faiss.knn(points, regions, 1)[1].ravel())
    found, own = np.empty((len(points), count + 1), np.intp), np.arange(len(points))[:, None]
    for block in row_blocks(points):
        found[order[block]] = index.search(points[order[block]], count + 1)[1]
    found = np.where(found < 0, own, found)  # among many copies, a search can come up short
    return np.take_along_axis(found, np.argsort(found == own, stable=True)[:, :count], axis=1)


def neighbour_graph(points: Floats, recipe: Recipe) -> sparse.csr_array:
    """Symmetric, and normalised by degree so that spreading over it converges."""
    size = len(points)
    count = min(recipe.neighbours, max(1, int(size / recipe.images_per_neighbour)), size - 1)
    if size <= recipe.exact_graph_images:  # beyond that, an index is quicker than all pairs
        neighbours, cosines = nearest(points, np.arange(size), count)
    else:
        neighbours, cosines = nearly_nearest(points, count, recipe.graph_search_breadth)
    weights = (cosines.clip(min=1e-3) ** recipe.edge_power).ravel()
    edges = sparse.csr_array(
        (weights, neighbours.ravel(), np.arange(size + 1) * count), (size, size)
    )
    edges = edges + edges.T
    scale = sparse.diags_array(edges.sum(axis=1).clip(min=1e-12) ** -0.5)
    return (scale @ edges @ scale).astype(np.float32)
