"""A pool's embedding: from its checkpoint, else the cache, else one pass."""

from collections.abc import Callable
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
from lftl.store.hdf5 import Stored, loaded, rows_of


def embedding_on(
    checkpoint: Checkpoint, outputs: PoolOutputs, recipe: Recipe, device: str
) -> Embedding:
    return Embedding(*map(loaded, _spaces(checkpoint, outputs, recipe, device)))


def points_on(
    checkpoint: Checkpoint, outputs: PoolOutputs, recipe: Recipe, device: str
) -> Callable[[Rows], Floats]:
    """The embedding's points for any rows, without reading the others."""
    spaces = _spaces(checkpoint, outputs, recipe, device)
    return lambda rows: Embedding(*(rows_of(space, rows) for space in spaces)).points()


def _spaces(
    checkpoint: Checkpoint, outputs: PoolOutputs, recipe: Recipe, device: str
) -> list[Floats | Stored[Floats]]:
    """The model's own, and then the guide's if there is one."""
    pool, guide, earlier = pool_of(outputs), list[Floats | Stored[Floats]](), checkpoint.recipe
    same_guide = (earlier.guide, earlier.guide_size) == (recipe.guide, recipe.guide_size)
    if outputs.guide is not None and same_guide:
        guide.append(outputs.guide)
    elif recipe.guide != "none":
        guide.append(whiten(guide_features(pool, recipe, device).__getitem__, len(pool)))
    stored = outputs.embedding
    return [_own(checkpoint, pool, recipe, device) if stored is None else stored, *guide]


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
