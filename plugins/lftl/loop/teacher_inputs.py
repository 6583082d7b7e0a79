"""The teacher's view of a pool: from the checkpoint, else the cache, else one pass."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from lftl import ranks
from lftl.annotation.ledger import placed, training_labels
from lftl.config.settings import Recipe
from lftl.data.pool import Pool
from lftl.loop.guide_outputs import guide_features, name_logits
from lftl.loop.outputs import model_key, pool_of
from lftl.store.cache import RowCache
from lftl.store.checkpoint import NO_CLASS, Checkpoint, Labels, Model, PoolOutputs
from lftl.store.hdf5 import Stored, loaded, rows_of
from lftl.teacher.embedding import Embedding, Whitening, fit_whitening, whiten
from lftl.teacher.experts import Opinions
from lftl.teacher.groups import resembles
from lftl.utils.arrays import Floats, Rows, digest, find

if TYPE_CHECKING:
    from lftl.teacher.propagation import Space
    from lftl.teacher.pseudo_labels import PseudoLabels

_EMBEDDING_SETTINGS = ("embedding_width", "images_per_direction", "whitening", "whitening_images")
_GUIDE_SETTINGS = ("guide", "guide_size", "prompts", *_EMBEDDING_SETTINGS)
_BATCH_NORM_SETTINGS = ("batch_norm_images", "batch_norm_batch_size")


def with_embeddings(
    checkpoint: Checkpoint, outputs: PoolOutputs, recipe: Recipe, device: str
) -> PoolOutputs:
    """`outputs` with `embedding`, `guide` and `name_logits` as this recipe gives them."""
    pool, model = pool_of(outputs), checkpoint.model
    if recipe.guide == "none":
        outputs = replace(outputs, guide=None, guide_whitening=None, name_logits=None)
    elif outputs.guide is None or _differ(checkpoint.recipe, recipe, _GUIDE_SETTINGS):
        extended = _with_stored_guide(checkpoint, outputs, recipe, device)
        outputs = extended or _with_new_guide(checkpoint, outputs, recipe, device)
    if outputs.embedding is None or _differ(checkpoint.recipe, recipe, _EMBEDDING_SETTINGS):
        if model.architecture.bottleneck:
            job = ("backbone_embedding", _EMBEDDING_SETTINGS, model, pool, recipe, device)
            own = _whole_pool(*job)
        else:  # the features are the backbone's outputs
            own = whiten(partial(rows_of, outputs.features), len(pool), recipe)
        outputs = replace(outputs, embedding=own)
    return outputs


def with_opinions(
    checkpoint: Checkpoint, outputs: PoolOutputs, recipe: Recipe, device: str
) -> PoolOutputs:
    """`outputs` with all that the teacher needs. The first model to meet a pool is its source."""
    outputs = with_embeddings(checkpoint, outputs, recipe, device)
    if outputs.source_logits is not None:
        return outputs
    model, pool = checkpoint.model, pool_of(outputs)
    renormalised = None
    if recipe.prior_renormalised and any(n.endswith("running_mean") for n in loaded(model.weights)):
        job = ("renormalised_logits", _BATCH_NORM_SETTINGS, model, pool, recipe, device)
        renormalised = _whole_pool(*job)
    return replace(outputs, source_logits=outputs.logits, renormalised_logits=renormalised)


def points_of(outputs: PoolOutputs, recipe: Recipe) -> Callable[[Rows], Floats]:
    """The stored embeddings' points for any rows, without reading the others."""
    spaces = [space for space in (outputs.embedding, outputs.guide) if space is not None]
    return lambda rows: Embedding(*(rows_of(s, rows) for s in spaces)).points(recipe.guide_share)


def feature_points(outputs: PoolOutputs, recipe: Recipe) -> Callable[[Rows], Floats]:
    """Points for any rows from the model's own features, which need no pass and no guide."""
    take = partial(rows_of, outputs.features)
    whitening = fit_whitening(take, len(outputs.ids), recipe)
    return lambda rows: whitening(take(rows))


def pseudo_labels(
    checkpoint: Checkpoint,
    outputs: PoolOutputs,
    labels: Labels,
    recipe: Recipe,
    spaces: Sequence["Space"] = (),
) -> "PseudoLabels":
    """The teacher's pseudo-labels for `outputs` from `with_opinions`."""
    from lftl.teacher.pseudo_labels import teach  # SciPy's optimisers are slow to import

    assert outputs.source_logits is not None
    renormalised, names = map(_if_any, (outputs.renormalised_logits, outputs.name_logits))
    opinions = Opinions(loaded(outputs.source_logits), renormalised, names)
    labelled = training_labels(labels, pool_of(outputs))
    others = _others(checkpoint, outputs, labels, recipe)
    return teach(opinions, embedding_of(outputs), *labelled, recipe, others, spaces)


def no_class_probabilities(
    checkpoint: Checkpoint, outputs: PoolOutputs, labels: Labels, recipe: Recipe, device: str
) -> Floats | None:
    """(N,) for a recipe without the teacher. None unless an answer says that no class fits."""
    if NO_CLASS not in labels.classes:
        return None
    from lftl.teacher.open_set import no_class
    from lftl.teacher.pseudo_labels import spaces_of

    seen = with_embeddings(checkpoint, outputs, recipe, device)
    if not len(others := _others(checkpoint, seen, labels, recipe)):
        return None
    opinions = Opinions(loaded(seen.logits), names=_if_any(seen.name_logits))
    known = training_labels(labels, pool_of(seen))[0]
    return no_class(opinions, spaces_of(embedding_of(seen), recipe), known, others, recipe)


def embedding_of(outputs: PoolOutputs) -> Embedding:
    assert outputs.embedding is not None
    return Embedding(loaded(outputs.embedding), _if_any(outputs.guide))


def _others(checkpoint: Checkpoint, outputs: PoolOutputs, labels: Labels, recipe: Recipe) -> Rows:
    """The rows of `(other)` answers, less those that look like a class added after them."""
    pool = pool_of(outputs)
    others, entries = placed(labels, labels.classes == NO_CLASS, pool)
    (rows, classes), holds = training_labels(labels, pool), np.ones(len(others), bool)
    for name, round in checkpoint.class_changes.added.items() if len(others) else ():
        if len(examples := rows[classes == checkpoint.model.classes.index(name)]) > 1:
            points = points_of(outputs, recipe)
            holds &= (labels.rounds[entries] > round) | ~resembles(points(others), points(examples))
    return others[holds]


def _with_new_guide(
    checkpoint: Checkpoint, outputs: PoolOutputs, recipe: Recipe, device: str
) -> PoolOutputs:
    features = guide_features(pool_of(outputs), recipe, device)
    job = (features.__getitem__, len(features), recipe)
    whitening, names = fit_whitening(*job), name_logits(features, checkpoint, recipe)
    table = np.column_stack([whitening.centre, whitening.projection])
    return replace(outputs, guide=whiten(*job, whitening), guide_whitening=table, name_logits=names)


def _with_stored_guide(
    checkpoint: Checkpoint, outputs: PoolOutputs, recipe: Recipe, device: str
) -> PoolOutputs | None:
    """The guide sees only the added images, if the stored ones are still most of the pool."""
    stored, pool = checkpoint.pool, pool_of(outputs)
    if not stored or stored.guide is None or stored.guide_whitening is None:
        return None
    at = find(pool.digests, stored.digests)
    changed = _differ(checkpoint.recipe, recipe, _GUIDE_SETTINGS)
    if changed or pool_of(stored).decoding != pool.decoding or np.mean(at >= 0) <= 0.5:
        return None
    table, guide, names = loaded(stored.guide_whitening), loaded(stored.guide)[at], None
    if stored.name_logits is not None:
        names = loaded(stored.name_logits)[at]
    if len(added := np.flatnonzero(at < 0)):
        features = guide_features(pool.subset(added), recipe, device)
        guide[added] = Whitening(table[:, 0], table[:, 1:])(features)
        if names is not None:
            names[added] = name_logits(features, checkpoint, recipe)
    return replace(outputs, guide=guide, guide_whitening=table, name_logits=names)


def _if_any(table: Floats | Stored[Floats] | None) -> Floats | None:
    return None if table is None else loaded(table)


def _differ(first: Recipe, second: Recipe, settings: tuple[str, ...]) -> bool:
    return any(getattr(first, name) != getattr(second, name) for name in settings)


def _whole_pool(
    name: str, settings: tuple[str, ...], model: Model, pool: Pool, recipe: Recipe, device: str
) -> Floats:
    """The pass of this `name` in `training.passes`, whose rows depend on all the pool's images."""

    def compute(rows: Rows) -> Floats:
        from lftl.training import passes

        return ranks.everywhere(getattr(passes, name), model, pool, recipe, device)[rows]

    inputs = (*model_key(model), digest(pool.digests.tobytes()), *pool.decoding)
    values = [getattr(recipe, setting) for setting in settings]
    cache = RowCache(name, *inputs, values, recipe.precision, device)
    return cache.fetch(np.arange(len(pool), dtype=np.uint64), compute)
