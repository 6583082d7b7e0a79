"""A small space in which a pool's images are compared by cosine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lftl.config.settings import Recipe
from lftl.utils.arrays import Floats, Rows, blocks, unit_rows


@dataclass(frozen=True)
class Embedding:
    """Unit rows from the user's backbone and, if there is one, from the guide."""

    own: Floats
    guide: Floats | None = None

    def __getitem__(self, rows: Rows) -> "Embedding":
        return Embedding(self.own[rows], None if self.guide is None else self.guide[rows])

    def points(self, guide_share: float) -> Floats:
        """Both side by side, so that the guide has this share in every cosine."""
        if self.guide is None:
            return self.own
        return np.hstack([self.own * (1 - guide_share) ** 0.5, self.guide * guide_share**0.5])


class Whitening(NamedTuple):
    """A map from (N, D) features to unit rows on a pool's E main directions.

    A domain's style fills the few strongest directions, so evening them out lets content show.
    """

    centre: Floats  # (D,)
    projection: Floats  # (D, E)

    def __call__(self, features: Floats) -> Floats:
        return unit_rows((features - self.centre) @ self.projection)


def whiten(
    take: Callable[[Rows], Floats], count: int, recipe: Recipe, whitening: Whitening | None = None
) -> Floats:
    """The (count, E) embedding of a pool. `take` gives its raw features, a block at a time."""
    whitening = whitening or fit_whitening(take, count, recipe)
    parts = (take(np.arange(b.start, b.stop)) for b in blocks(count, recipe.whitening_images))
    return np.concatenate([whitening(part) for part in parts])


def fit_whitening(take: Callable[[Rows], Floats], count: int, recipe: Recipe) -> Whitening:
    sample = take(np.linspace(0, count - 1, min(count, recipe.whitening_images)).astype(np.intp))
    centre = sample.mean(axis=0)
    # With as many directions as images, whitening would set all images equally far apart.
    width = max(
        1, min(recipe.embedding_width, int(count / recipe.images_per_direction), sample.shape[1])
    )
    strengths, directions = main_directions(unit_rows(sample - centre), width)
    projection = directions.T / strengths.clip(min=1e-2 * strengths[0] + 1e-6) ** recipe.whitening
    return Whitening(centre, projection)


def main_directions(points: Floats, width: int) -> tuple[Floats, Floats]:
    """The `width` largest singular values of `points`, and their right singular vectors.

    A randomised SVD. Importing scikit-learn's would take longer than this runs.
    """
    if width == points.shape[1]:  # there is nothing to leave out, and this is far quicker
        variances, directions = np.linalg.eigh(points.T @ points)
        return np.sqrt(variances[::-1].clip(min=0)), directions.T[::-1].copy()
    basis = np.random.default_rng(0).standard_normal((len(points), width), np.float32)
    for _ in range(2):
        basis = np.linalg.qr(points @ (points.T @ basis))[0]
    _, strengths, directions = np.linalg.svd(basis.T @ points, full_matrices=False)
    return strengths, directions
