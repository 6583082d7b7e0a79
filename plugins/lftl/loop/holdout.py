"""Keeping audit images and their near-duplicates out of training, so they stand for new images."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lftl.annotation.ledger import placed
from lftl.config.settings import Recipe
from lftl.loop.outputs import pool_of
from lftl.loop.teacher_inputs import feature_points, points_of, with_embeddings
from lftl.store.checkpoint import Checkpoint, Labels, PoolOutputs
from lftl.store.hdf5 import loaded
from lftl.utils.arrays import Floats, Mask, Rows, blocks

_BLOCK_ROWS = 8192


class NearDuplicates:
    """The pool's images that are nearly the same as one of the `audited` rows."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        outputs: PoolOutputs,
        audited: Rows,
        recipe: Recipe,
        device: str,
    ) -> None:
        self._digests, self._audited, self._recipe = outputs.digests, audited, recipe
        if recipe.has_teacher:
            self._points = points_of(with_embeddings(checkpoint, outputs, recipe, device), recipe)
        else:
            self._points = feature_points(outputs, recipe)

    def held_out(self, labelled: Mask) -> Mask:
        """(N,): the audited pictures, and their nearest near-duplicates that are not `labelled`."""
        closeness = np.concatenate([cosines.max(axis=1) for _, cosines in self._cosines()])
        held = np.isin(self._digests, self._digests[self._audited])
        near = np.flatnonzero((closeness > self._recipe.twin_cosine) & ~labelled & ~held)
        room = max(0, int(self._recipe.held_out_share * len(held)) - np.count_nonzero(held))
        held[near[np.argsort(-closeness[near], kind="stable")[:room]]] = True
        return held

    def any_among(self, trained: Mask) -> Mask:
        """For each audited row, whether it or a near-duplicate is among the (N,) `trained`."""
        found = trained[self._audited]
        for block, cosines in self._cosines():
            found |= (cosines[trained[block]] > self._recipe.twin_cosine).any(axis=0)
        return found

    def _cosines(self) -> Iterator[tuple[slice, Floats]]:
        audited = self._points(self._audited)
        for block in blocks(len(self._digests), _BLOCK_ROWS):
            yield block, (self._points(np.arange(block.start, block.stop)) @ audited.T).clip(max=1)


def seen_by_backbone(checkpoint: Checkpoint, outputs: PoolOutputs) -> Mask:
    """(N,): the images that earlier rounds may have trained the backbone on.

    The default never trains it on the first fold, and fits each head anew.
    """
    if not checkpoint.deep or outputs.past_predictions is None:
        return np.zeros(len(outputs.ids), bool)
    seen = loaded(outputs.past_predictions)[:, -1] >= 0
    if all(entry.trust for entry in checkpoint.history):
        seen &= outputs.digests % np.uint64(checkpoint.recipe.folds) != 0
    return seen


def hold_out(
    parent: Checkpoint, outputs: PoolOutputs, labels: Labels, recipe: Recipe, device: str
) -> tuple[Mask, Labels]:
    """(N,) what this round must not train on, and the `labels` with each audit image's exposure."""
    rows, entries = placed(labels, labels.auditing, pool_of(outputs))
    if not len(rows):
        return np.zeros(len(outputs.ids), bool), labels
    near = NearDuplicates(parent, outputs, rows, recipe, device)
    held = near.held_out(np.isin(outputs.digests, labels.digests[labels.trained]))
    exposed = labels.exposed.copy()
    exposed[entries] |= near.any_among(~held)
    if (is_new := labels.rounds[entries] > parent.round).any():
        exposed[entries] |= is_new & near.any_among(seen_by_backbone(parent, outputs))
    return held, replace(labels, exposed=exposed)
