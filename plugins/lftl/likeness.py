"""A pool's embedding: from its checkpoint, else the cache, else one pass."""

from pathlib import Path

import numpy as np

from lftl import ranks
from lftl.arrays import Floats, Rows, digest
from lftl.data.pool import Pool
from lftl.neighbours.embedding import Embedding, whiten
from lftl.outputs import pool_of
from lftl.settings import Recipe
from lftl.store.cache import RowCache
from lftl.store.checkpoint import Checkpoint, PoolOutputs
from lftl.store.hdf5 import loaded


def embedding_on(
    checkpoint: Checkpoint, outputs: PoolOutputs, recipe: Recipe, device: str
) -> Embedding:
    pool, guide = pool_of(outputs), None
    if outputs.guide is not None and same_guide(checkpoint.recipe, recipe):
        guide = loaded(outputs.guide)
    elif recipe.guide != "none":
        features = guide_features(pool, recipe, device)
        guide = whiten(features.__getitem__, len(pool))
    if outputs.embedding is not None:
        return Embedding(loaded(outputs.embedding), guide)
    return Embedding(_own(checkpoint, pool, recipe, device), guide)


def same_guide(first: Recipe, second: Recipe) -> bool:
    return (first.guide, first.guide_size) == (second.guide, second.guide_size)


def guide_features(pool: Pool, recipe: Recipe, device: str) -> Floats:
    def compute(rows: Rows) -> Floats:
        from lftl.training.passes import guide_pass

        return ranks.everywhere(guide_pass, pool.subset(rows), recipe, device)

    folder = Path(recipe.guide).expanduser()
    files = sorted(folder.resolve().iterdir()) if folder.is_dir() else []
    version = [(file, file.stat().st_ctime_ns) for file in files]
    cache = RowCache("guide", recipe.guide, version, recipe.guide_size, recipe.precision, device)
    return cache.fetch(pool.digests, compute)


def _own(checkpoint: Checkpoint, pool: Pool, recipe: Recipe, device: str) -> Floats:
    def compute(rows: Rows) -> Floats:
        from lftl.training.passes import backbone_embedding

        return ranks.everywhere(backbone_embedding, model, pool, recipe, device)[rows]

    model, whole_pool = checkpoint.model, digest(pool.digests.tobytes())
    cache = RowCache(
        "embedding", model.id, model.preprocessing, whole_pool, recipe.precision, device
    )
    return cache.fetch(np.arange(len(pool), dtype=np.uint64), compute)
