"""Fitting the last layer to the teacher's targets, as far as held-out images bear it out."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from lftl.config.settings import Recipe
from lftl.config.values import numbers_in
from lftl.teacher.embedding import main_directions
from lftl.training.validation import Validation
from lftl.utils.arrays import Floats, Mask, Rows, logits_of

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
    start = solutions[chosen.ridge].mean(dim=0, keepdim=True)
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
        self._points = torch.from_numpy(features @ self._directions.T)
        self._variances = torch.from_numpy(strengths**2)
        # Logit adjustment: the classifier need not learn how common a class is in this pool.
        share = data.in_pool_class[self.rows, None]
        counts = (share * targets).sum(axis=0, keepdims=True) + 1 / targets.shape[1]
        offsets = logits_of(base, features) + recipe.head_balance * share * np.log(counts)
        self._offsets, self._targets = torch.from_numpy(offsets), torch.from_numpy(targets)
        self._weights = data.weights[self.rows]

    def no_change(self, fits: int) -> torch.Tensor:
        return torch.zeros(fits, len(self._base), len(self._directions))

    def classifier(self, change: torch.Tensor) -> Floats:
        return self._base + np.pad(change.numpy() @ self._directions, ((0, 0), (0, 1)))

    @torch.enable_grad()
    def solve(self, start: torch.Tensor, in_training: Mask, ridge: float) -> torch.Tensor:
        """(fits, C, directions) changes, each fitted on its row of the (fits, N) mask."""
        weights = torch.from_numpy(in_training * self._weights)
        scale = (_CURVATURE * self._variances + ridge).rsqrt()
        scaled = (start / scale).requires_grad_()
        targets = self._targets.T.expand(len(start), -1, -1)
        optimiser = torch.optim.LBFGS(
            [scaled],
            max_iter=self._recipe.head_epochs,
            history_size=5,
            line_search_fn="strong_wolfe",
        )

        def loss() -> torch.Tensor:
            optimiser.zero_grad()
            changes = scaled * scale
            logits = changes @ self._points.T + self._offsets.T
            losses = functional.cross_entropy(
                logits, targets, reduction="none", label_smoothing=self._recipe.smoothing
            )
            total = (weights * losses).sum() + ridge / 2 * changes.square().sum()
            total.backward()
            return total.detach()

        optimiser.step(loss)
        return scaled.detach() * scale
