"""A small space in which a pool's images are compared by cosine."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lftl.arrays import Floats, Rows, blocks, unit_rows

_WIDTH = 128
_WHITENING = 0.65  # 1 would give every direction the same weight, and 0 none
_FIT_ROWS = 4096
_GUIDE_SHARE = 6 / 7


@dataclass(frozen=True)
class Embedding:
    """Unit rows from the user's backbone and, if there is one, from the guide."""

    own: Floats
    guide: Floats | None = None

    def points(self) -> Floats:
        if self.guide is None:
            return self.own
        return np.hstack([self.own * (1 - _GUIDE_SHARE) ** 0.5, self.guide * _GUIDE_SHARE**0.5])


def whiten(take: Callable[[Rows], Floats], count: int) -> Floats:
    """Unit rows on the pool's main directions. `take` gives raw features, a block at a time.

    A domain's style fills the few strongest directions, so evening them out lets content show.
    """
    sample = take(np.linspace(0, count - 1, min(count, _FIT_ROWS)).astype(np.intp))
    centre = sample.mean(axis=0)
    # With as many directions as images, whitening would set all images equally far apart.
    width = max(1, min(_WIDTH, count // 4, sample.shape[1]))
    strengths, directions = _main_directions(unit_rows(sample - centre), width)
    projection = directions.T / strengths.clip(min=1e-2 * strengths[0] + 1e-6) ** _WHITENING
    parts = (take(np.arange(b.start, b.stop)) for b in blocks(count, _FIT_ROWS))
    return np.concatenate([unit_rows((part - centre) @ projection) for part in parts])


def _main_directions(points: Floats, width: int) -> tuple[Floats, Floats]:
    """A randomised SVD. Importing scikit-learn's would take longer than this runs."""
    basis = np.random.default_rng(0).standard_normal((len(points), width), np.float32)
    for _ in range(2):
        basis = np.linalg.qr(points @ (points.T @ basis))[0]
    _, strengths, directions = np.linalg.svd(basis.T @ points, full_matrices=False)
    return strengths, directions
