"""A model's outputs on a pool: from its checkpoint, else the cache, else one pass."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from lftl import ranks
from lftl.config.settings import Recipe
from lftl.data.depth import with_white_levels
from lftl.data.pool import Pool
from lftl.errors import LftlError
from lftl.store.cache import RowCache
from lftl.store.checkpoint import Checkpoint, Model, PoolOutputs
from lftl.store.hdf5 import loaded, parts_of, rows_at_once, rows_of
from lftl.store.spilling import stacked
from lftl.utils.arrays import Floats, Rows, blocks, find
from lftl.utils.white_levels import UNKNOWN


def pool_of(outputs: PoolOutputs) -> Pool:
    return Pool(**{column.name: getattr(outputs, column.name) for column in fields(Pool)})


def prepared_pool(
    checkpoint: Checkpoint, pool: Pool, recipe: Recipe, to_adapt: bool = False
) -> Pool:
    """The pool with its white levels.

    Other images are read as the model has learnt to see them, unless they are `to_adapt` to.
    """
    stored = checkpoint.pool
    recorded = (stored and stored.white) or UNKNOWN
    if to_adapt and (_stored_rows(checkpoint, pool) < 0).all():
        recorded = UNKNOWN
    return with_white_levels(pool, recipe.white_level, recorded)


def are_current(checkpoint: Checkpoint, recipe: Recipe) -> bool:
    """Whether this recipe would give the checkpoint's stored outputs again."""
    before = checkpoint.recipe
    return (recipe.precision, recipe.white_level) == (before.precision, before.white_level)


def outputs_on(checkpoint: Checkpoint, pool: Pool, recipe: Recipe, device: str) -> PoolOutputs:
    """Outputs for the readable images. Rows are matched by content, so they follow a rename."""
    model, stored, pool = checkpoint.model, checkpoint.pool, prepared_pool(checkpoint, pool, recipe)
    same_pixels = not stored or pool_of(stored).decoding == pool.decoding
    reusable = same_pixels and recipe.precision == checkpoint.recipe.precision
    if stored and reusable and np.array_equal(stored.digests, pool.digests):
        return replace(stored, **vars(pool))
    pool = without_unreadable(checkpoint, pool, recipe, device)
    at = _stored_rows(checkpoint, pool)
    known, (classes, inputs) = at >= 0, loaded(model.classifier).shape
    logits = np.empty((len(pool), classes), np.float32)

    def features_at(block: slice) -> Floats:
        """Also fills in the logits."""
        rows, is_reused = np.arange(block.start, block.stop), known[block] & reusable
        part = np.empty((len(rows), inputs - 1), np.float32)
        if len(new := rows[~is_reused]):
            both = _computed(model, pool.subset(new), recipe, device)
            part[~is_reused], logits[new] = both[:, :-classes], both[:, -classes:]
        if stored and len(reused := rows[is_reused]):
            part[is_reused] = rows_of(stored.features, at[reused])
            logits[reused] = rows_of(stored.logits, at[reused])
        return part

    features = stacked(map(features_at, blocks(len(pool), rows_at_once(inputs))), len(pool))
    outputs = PoolOutputs(**vars(pool), features=features, logits=logits)
    if not stored or stored.parent_logits is None or stored.past_predictions is None:
        return outputs
    past = np.where(known[:, None], loaded(stored.past_predictions)[at], -1)
    outputs = replace(outputs, parent_logits=logits, past_predictions=past)
    return _with_earlier_columns(outputs, stored, at) if same_pixels and known.any() else outputs


def _with_earlier_columns(outputs: PoolOutputs, stored: PoolOutputs, at: Rows) -> PoolOutputs:
    """What earlier rounds knew of the images at the `stored` rows `at`, which is -1 if new."""
    logits, known = loaded(outputs.logits), at >= 0
    # An image that is new has only this model's logits to stand for the earlier ones'.
    carried: dict[str, Any] = {
        column: contrast_rows(logits, loaded(table), at)
        for column in stored.EARLIER_LOGITS
        if (table := getattr(stored, column)) is not None
    }
    if stored.taught is not None:
        carried["taught"] = np.where(known, loaded(stored.taught)[at], logits.argmax(axis=1))
    if stored.held_out is not None:
        carried["held_out"] = known & loaded(stored.held_out)[at]
    if stored.other is not None:
        carried["other"] = known * loaded(stored.other)[at]
    return replace(outputs, **carried)


def predictions_by_round(outputs: PoolOutputs) -> Rows:
    """(N, rounds + 1): each model's class for each image, the source model first."""
    classes = [part.argmax(axis=1).astype(np.int32) for part in parts_of(outputs.logits)]
    latest = np.concatenate(classes)[:, None]
    past = outputs.past_predictions
    return latest if past is None else np.hstack([loaded(past), latest])


def contrast_rows(logits: Floats, earlier: Floats, at: Rows) -> Floats:
    """The rows `at` of `earlier`. An image that it lacks keeps its logits, so has no contrast."""
    return np.where((at >= 0)[:, None], earlier[at], logits)


def without_unreadable(checkpoint: Checkpoint, pool: Pool, recipe: Recipe, device: str) -> Pool:
    """Only images without outputs need decoding to find out."""
    known = _stored_rows(checkpoint, pool) >= 0
    if not known.all():
        known |= _cache(checkpoint.model, pool, recipe, device).holds(pool.digests)
    if not known.all():
        from lftl.data.pixels import readable

        decoded = readable(pool.subset(np.flatnonzero(~known)), checkpoint.model.preprocessing)
        known |= np.isin(pool.digests, decoded.digests)
    if not known.any():
        raise LftlError(f"No image in {pool.location or 'the pool'} can be read.")
    return pool if known.all() else pool.subset(np.flatnonzero(known))


def model_key(model: Model) -> tuple[object, ...]:
    """All that a model's outputs depend on, for the keys of a cache."""
    key = (model.id, model.architecture, model.preprocessing)
    if model.architecture.library != "module":
        return key
    from lftl.models.own_modules import code_digest, registered_module

    return (*key, code_digest(registered_module(model.architecture.backbone)))


def _cache(model: Model, pool: Pool, recipe: Recipe, device: str) -> RowCache:
    return RowCache("outputs", *model_key(model), recipe.precision, device, *pool.decoding)


def _stored_rows(checkpoint: Checkpoint, pool: Pool) -> Rows:
    return find(pool.digests, checkpoint.pool.digests if checkpoint.pool else pool.digests[:0])


def _computed(model: Model, pool: Pool, recipe: Recipe, device: str) -> Floats:
    """(N, D + C): features and logits, from the cache or else a pass."""

    def run(rows: Rows) -> Floats:
        from lftl.training.passes import pool_pass

        both = np.hstack(ranks.everywhere(pool_pass, model, pool.subset(rows), recipe, device))
        if not np.isfinite(both).all():
            raise LftlError("The model gives NaN on this pool. Try --set precision=float32.")
        return both

    return _cache(model, pool, recipe, device).fetch(pool.digests, run)
