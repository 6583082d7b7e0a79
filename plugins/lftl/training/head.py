"""Fitting the last layer to the teacher's targets, as far as held-out images bear it out."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lftl.config.settings import Recipe
from lftl.config.values import numbers_in
from lftl.teacher.embedding import main_directions
from lftl.training.validation import Validation
from lftl.utils.arrays import Floats, Mask, Rows, logits_of
from lftl.utils.lbfgs import minimise

_CURVATURE = 0.05  # about that of cross-entropy; it only sets how fast L-BFGS converges


@dataclass(frozen=True)
class HeadData:
    features: Floats  # (N, D)
    targets: Floats  # (N, C)
    weights: Floats  # (N,)
    in_pool_class: Floats  # (N,): how far a row is a pool image of some class


class FittedHead(NamedTuple):
    classifier: Floats  # (C, D + 1), the bias last
    held_out_logits: Floats  # (V, C): each validation row's, from a fit without its fold
    ridge: float  # infinite if the base classifier stays


def fit_head(data: HeadData, base: Floats, validation: Validation, recipe: Recipe) -> FittedHead:
    """Logistic regression, held near the `base` classifier by a ridge penalty.

    The penalty is the strongest whose held-out loss is within the noise of the best one's.
    """
    features = data.features[validation.rows]
    unchanged = FittedHead(base, logits_of(base, features), math.inf)
    if len(validation.rows) < 2:
        return unchanged
    regression = _Regression(data, base, recipe)
    folds, fold_of_row = np.unique(validation.fold_of[validation.rows], return_inverse=True)
    # Rows beyond the pool's are of other domains, and are in no fold.
    fold_of = np.append(validation.fold_of, -1).take(regression.rows, mode="clip")
    in_training = fold_of != folds[:, None]
    candidates, changes = [unchanged], regression.no_change(len(folds))
    solutions = {}
    for ridge in sorted(numbers_in(recipe.head_ridges), reverse=True):
        changes = solutions[ridge] = regression.solve(changes, in_training, ridge)
        by_fold = np.stack([logits_of(regression.classifier(c), features) for c in changes])
        candidates.append(FittedHead(base, by_fold[fold_of_row, np.arange(len(features))], ridge))
    best = min(candidates, key=lambda head: validation.losses(head.held_out_logits).sum())
    chosen = next(
        head
        for head in candidates
        if not validation.is_better(best.held_out_logits, head.held_out_logits)
    )
    if chosen is unchanged:
        return unchanged
    start = solutions[chosen.ridge].mean(axis=0, keepdims=True)
    (change,) = regression.solve(start, np.ones_like(in_training[:1]), chosen.ridge)
    return chosen._replace(classifier=regression.classifier(change))


def ridge_head(data: HeadData, base: Floats, ridge: float, recipe: Recipe) -> Floats:
    """The classifier for one given penalty."""
    regression = _Regression(data, base, recipe)
    everything = np.ones((1, len(regression.rows)), bool)
    return regression.classifier(regression.solve(regression.no_change(1), everything, ridge)[0])


class _Regression:
    """Changes to the base classifier along the features' main directions, several fits at once."""

    def __init__(self, data: HeadData, base: Floats, recipe: Recipe) -> None:
        # The heaviest rows, and of the others the first, which are a random sample.
        self.rows: Rows = np.argsort(-data.weights, kind="stable")[: recipe.head_images]
        features, targets = data.features[self.rows], data.targets[self.rows]
        self._base, self._recipe = base, recipe
        # In units of a typical feature's length, so that a penalty means the same for any model.
        length = max(float(np.sqrt(np.square(features).sum(axis=1).mean())), 1e-12)
        width = min(recipe.head_directions, *features.shape)
        strengths, directions = main_directions(features / length, width)
        self._directions = directions / length
        self._points, self._variances = features @ self._directions.T, strengths**2
        # Logit adjustment: the classifier need not learn how common a class is in this pool.
        share = data.in_pool_class[self.rows, None]
        counts = (share * targets).sum(axis=0, keepdims=True) + 1 / targets.shape[1]
        offsets = logits_of(base, features) + recipe.head_balance * share * np.log(counts)
        targets = (1 - recipe.smoothing) * targets + recipe.smoothing / targets.shape[1]
        self._offsets, self._targets = offsets.T.copy(), targets.T.copy()
        self._weights = data.weights[self.rows]

    def no_change(self, fits: int) -> Floats:
        return np.zeros((fits, len(self._base), len(self._directions)), np.float32)

    def classifier(self, change: Floats) -> Floats:
        return self._base + np.pad(change @ self._directions, ((0, 0), (0, 1)))

    def solve(self, start: Floats, in_training: Mask, ridge: float) -> Floats:
        """(fits, C, directions) changes, each fitted on its row of the (fits, N) mask."""
        weights, scale = in_training * self._weights, (_CURVATURE * self._variances + ridge) ** -0.5

        def loss(scaled: Floats) -> tuple[float, Floats]:
            changes = scaled * scale
            total, by_logit = self._cross_entropy(changes @ self._points.T, weights)
            gradient = (by_logit @ self._points + ridge * changes) * scale
            return total + ridge / 2 * float(np.vdot(changes, changes)), gradient

        first = start.reshape(-1, len(scale)) / scale
        return minimise(loss, first, self._recipe.head_epochs).reshape(start.shape) * scale

    def _cross_entropy(self, changes: Floats, weights: Floats) -> tuple[float, Floats]:
        """Summed with (fits, N) `weights`, and its gradient by (fits * C, N) logit `changes`."""
        logits = changes.reshape(len(weights), *self._offsets.shape) + self._offsets
        logits -= logits.max(axis=1, keepdims=True)
        powers = np.exp(logits)
        sums = powers.sum(axis=1)
        losses = np.log(sums) - np.einsum("fcn,cn->fn", logits, self._targets)
        gradient = (powers / sums[:, None] - self._targets) * weights[:, None]
        return float((weights * losses).sum(dtype=np.float64)), gradient.reshape(changes.shape)
