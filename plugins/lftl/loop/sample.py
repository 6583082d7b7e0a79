"""The teacher's sample of a large pool, which bounds the cost of the guide and of each round."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lftl.annotation.ledger import distinct
from lftl.config.settings import Recipe
from lftl.data.pool import Pool
from lftl.loop.outputs import outputs_on, pool_of, predictions_by_round
from lftl.sampling.coverage import coverage
from lftl.sampling.registry import find_strategy
from lftl.store.checkpoint import Checkpoint, Labels, PoolOutputs
from lftl.store.hdf5 import InCheckpoint, loaded, parts_of
from lftl.store.spilling import stacked
from lftl.utils.arrays import Array, Digests, Floats, find_in_sorted, logits_of, row_blocks


class Scope(NamedTuple):
    """The images that a command works on, with the checkpoint and recipe as they apply there."""

    checkpoint: Checkpoint
    pool: Pool
    recipe: Recipe


def teaching_scope(checkpoint: Checkpoint, pool: Pool, labels: Labels, recipe: Recipe) -> Scope:
    """The `pool` itself, unless it is too large for the recipe's teacher."""
    if not recipe.has_teacher:
        return Scope(checkpoint, pool, recipe)
    size = recipe.teacher_images + recipe.teacher_images_per_class * len(checkpoint.model.classes)
    if len(pool) > size:
        rows = distinct(np.arange(len(pool)), pool.digests)
        wanted = np.isin(pool.digests[rows], labels.digests)
        wanted[:size] = True  # rows are ordered by a hash, so the first ones are a random sample
        pool = pool.subset(rows[wanted])
    return Scope(checkpoint.on_sample, pool, recipe)


def picking_scope(
    checkpoint: Checkpoint, pool: Pool, count: int, recipe: Recipe, offered: Digests | None = None
) -> Scope:
    """Where `count` picks come from, if they must be among the `offered` pictures.

    The sample serves a strategy that asks the teacher, as long as it leaves a choice. Otherwise
    the model alone picks from the whole pool.
    """
    scope = teaching_scope(checkpoint, pool, checkpoint.labels, recipe)
    if scope.pool is pool:
        return scope
    free = np.setdiff1d(scope.pool.digests, checkpoint.labels.digests)
    choice = len(free if offered is None else np.intersect1d(free, offered))
    if find_strategy(recipe.strategy) is coverage and choice >= recipe.images_per_pick * count:
        return scope
    return Scope(checkpoint, pool, replace(recipe, pseudo_labels="none", guide="none"))


def with_whole_pool(child: Checkpoint, parent: Checkpoint, pool: Pool, device: str) -> Checkpoint:
    """`child`, whose round ran on a sample, with its model's outputs on all of the `pool`."""
    sample, model, recipe = child.pool, child.model, child.recipe
    assert sample is not None
    *earlier, entry = child.history
    outputs = outputs_on(parent, pool, recipe, device)
    parent_logits, past = loaded(outputs.logits), predictions_by_round(outputs)
    features, logits = outputs.features, parent_logits
    if entry.steps and not entry.fell_back:  # the backbone is new
        outputs = outputs_on(Checkpoint(model, recipe), pool, recipe, device)
        features, logits = outputs.features, loaded(outputs.logits)
    elif model.id != parent.model.id:
        logits = np.vstack([logits_of(loaded(model.classifier), f) for f in parts_of(features)])
    if isinstance(features, InCheckpoint):  # the child must not depend on its parent's file
        features = stacked(parts_of(features), len(pool))
    whole = PoolOutputs(
        **vars(pool_of(outputs)),
        features=features,
        logits=logits,
        parent_logits=parent_logits,
        past_predictions=past,
    )
    if sample.held_out is not None:
        held_out = filled_in(np.zeros(len(pool), bool), whole, sample, loaded(sample.held_out))
        whole = replace(whole, held_out=held_out)
    if sample.other is not None:
        other = filled_in(_rejected(child, logits), whole, sample, loaded(sample.other))
        whole = replace(whole, other=other)
    entry = replace(entry, changed=int((logits.argmax(axis=1) != past[:, -1]).sum()))
    return replace(child, pool=whole, sample=sample, history=[*earlier, entry])


def filled_in(table: Array, whole: PoolOutputs, sample: PoolOutputs, values: Array) -> Array:
    """The `whole` pool's `table`, changed in place to the `values` of the sample's pictures."""
    at = find_in_sorted(whole.digests, sample.digests)
    table[at >= 0] = values[at[at >= 0]]
    return table


def _rejected(checkpoint: Checkpoint, logits: Floats) -> Floats:
    """(N,): 1 where the model is too unsure for any class to fit, else 0."""
    confidence = [checkpoint.probabilities(logits[at]).max(axis=1) for at in row_blocks(logits)]
    return (np.concatenate(confidence) < (checkpoint.reject_below or 0)).astype(np.float32)
