"""A model's outputs on a pool: from its checkpoint, else the cache, else one pass."""

from dataclasses import replace

import numpy as np

from lftl import ranks
from lftl.config.settings import Recipe
from lftl.data.pool import Pool
from lftl.errors import LftlError
from lftl.store.cache import RowCache
from lftl.store.checkpoint import Checkpoint, Model, PoolOutputs
from lftl.store.hdf5 import loaded
from lftl.utils.arrays import Floats, Rows, find

_OPINIONS = ("source_logits", "renormalised_logits", "held_out_logits")


def pool_of(outputs: PoolOutputs) -> Pool:
    return Pool(outputs.location, outputs.root, outputs.ids, outputs.digests, outputs.arrays)


def outputs_on(checkpoint: Checkpoint, pool: Pool, recipe: Recipe, device: str) -> PoolOutputs:
    """Outputs for the readable images. Rows are matched by content, so they follow a rename."""
    model, stored = checkpoint.model, checkpoint.pool
    if stored and np.array_equal(stored.digests, pool.digests):
        return replace(stored, **vars(pool))
    pool = without_unreadable(checkpoint, pool, recipe, device)
    at = _stored_rows(checkpoint, pool)
    known, new = at >= 0, np.flatnonzero(at < 0)
    classes, inputs = loaded(model.classifier).shape
    features = np.empty((len(pool), inputs - 1), np.float32)
    logits = np.empty((len(pool), classes), np.float32)
    if len(new):
        both = _cache(model, recipe, device).fetch(
            pool.digests[new], lambda rows: _run(model, pool.subset(new[rows]), recipe, device)
        )
        features[new], logits[new] = both[:, :-classes], both[:, -classes:]
    outputs = PoolOutputs(**vars(pool), features=features, logits=logits)
    if not stored or stored.parent_logits is None or stored.past_predictions is None:
        return outputs
    features[known] = loaded(stored.features)[at[known]]
    logits[known] = loaded(stored.logits)[at[known]]
    # An image that is new has only this model's logits to stand for the earlier ones'.
    carried = {
        column: contrast_rows(logits, loaded(table), at)
        for column in ("parent_logits", *(_OPINIONS if known.any() else ()))
        if (table := getattr(stored, column)) is not None
    }
    if stored.taught is not None and known.any():
        taught = np.where(known, loaded(stored.taught)[at], logits.argmax(axis=1))
        outputs = replace(outputs, taught=taught)
    past = np.where(known[:, None], loaded(stored.past_predictions)[at], -1)
    return replace(outputs, past_predictions=past, **carried)  # type: ignore[arg-type]


def predictions_by_round(outputs: PoolOutputs) -> Rows:
    """(N, rounds + 1): each model's class for each image, the source model first."""
    latest = loaded(outputs.logits).argmax(axis=1).astype(np.int32)[:, None]
    past = outputs.past_predictions
    return latest if past is None else np.hstack([loaded(past), latest])


def contrast_rows(logits: Floats, earlier: Floats, at: Rows) -> Floats:
    """The rows `at` of `earlier`. An image that it lacks keeps its logits, so has no contrast."""
    return np.where((at >= 0)[:, None], earlier[at], logits)


def without_unreadable(checkpoint: Checkpoint, pool: Pool, recipe: Recipe, device: str) -> Pool:
    """Only images without outputs need decoding to find out."""
    known = _stored_rows(checkpoint, pool) >= 0
    known |= _cache(checkpoint.model, recipe, device).holds(pool.digests)
    if not known.all():
        from lftl.data.pixels import readable

        decoded = readable(pool.subset(np.flatnonzero(~known)), checkpoint.model.preprocessing)
        known |= np.isin(pool.digests, decoded.digests)
    if not known.any():
        raise LftlError(f"No image in {pool.location or 'the pool'} can be read.")
    return pool if known.all() else pool.subset(np.flatnonzero(known))


def _cache(model: Model, recipe: Recipe, device: str) -> RowCache:
    return RowCache("outputs", model.id, model.preprocessing, recipe.precision, device)


def _stored_rows(checkpoint: Checkpoint, pool: Pool) -> Rows:
    return find(pool.digests, checkpoint.pool.digests if checkpoint.pool else pool.digests[:0])


def _run(model: Model, pool: Pool, recipe: Recipe, device: str) -> Floats:
    from lftl.training.passes import pool_pass

    both = np.hstack(ranks.everywhere(pool_pass, model, pool, recipe, device))
    if not np.isfinite(both).all():
        raise LftlError("The model gives NaN on this pool. Try --set precision=float32.")
    return both
