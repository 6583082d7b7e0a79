"""Judging a student by how well it matches the teacher on images that it did not train on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import stdtrit

from lftl.config.settings import Recipe
from lftl.training.targets import Targets
from lftl.utils.arrays import Digests, Floats, Rows, softmax


@dataclass(frozen=True)
class Validation:
    """The backbone never trains on the unlabelled images of fold 0, in any round."""

    fold_of: Rows  # (N,)
    rows: Rows  # (V,) the pool rows that are judged
    targets: Targets  # of those rows
    confidence: float  # that a difference needs to count

    @classmethod
    def of_head(cls, digests: Digests, targets: Targets, recipe: Recipe) -> Self:
        """As many folds as give enough images. Content decides the fold, so copies share one."""
        fold_of = _folds(digests, recipe)
        sizes = np.bincount(fold_of, minlength=recipe.folds).cumsum()
        rows = np.flatnonzero(fold_of <= np.searchsorted(sizes, recipe.validation_images))
        return cls(fold_of, rows, targets[rows], recipe.confidence)

    @classmethod
    def of_backbone(
        cls, digests: Digests, targets: Targets, labelled: Rows, recipe: Recipe
    ) -> Self:
        fold_of = _folds(digests, recipe)
        fold_of[np.isin(digests, digests[labelled])] = -1
        rows = np.flatnonzero(fold_of == 0)
        return cls(fold_of, rows, targets[rows], recipe.confidence)

    def without(self, rows: Rows) -> Self:
        judged = np.flatnonzero(~np.isin(self.rows, rows))
        return replace(self, rows=self.rows[judged], targets=self.targets[judged])

    def losses(self, logits: Floats) -> Floats:
        """(V,) Brier scores of (V, C) logits. NaN gets the worst."""
        return np.nan_to_num(np.square(softmax(logits) - self.targets.outputs).sum(axis=1), nan=2)

    def is_better(self, logits: Floats, than: Floats) -> bool:
        """Whether the first logits are more accurate, and have a lower loss by a paired t-test."""
        gains = self.losses(than) - self.losses(logits)
        if len(gains) < 2 or self.shortfall(logits) >= self.shortfall(than):
            return False
        noise = gains.std(ddof=1) / np.sqrt(len(gains))
        return bool(gains.mean() > stdtrit(len(gains) - 1, self.confidence) * noise)

    def shortfall(self, logits: Floats) -> float:
        return self.targets.shortfall(self.targets.best_decisions(logits))


def _folds(digests: Digests, recipe: Recipe) -> Rows:
    return (digests % np.uint64(recipe.folds)).astype(np.intp)
