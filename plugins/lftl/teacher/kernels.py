"""How much a label says about another image: the kernel of the teacher's Gaussian process."""

import numpy as np

from lftl.config.settings import Recipe
from lftl.teacher.propagation import Space
from lftl.utils.arrays import Floats, Rows, blocks

_BLOCK_VALUES = 1 << 24


class Kernel:
    """A blend of exp(cosine - 1) and diffusion, between a pool and its M labelled `rows`."""

    def __init__(self, space: Space, rows: Rows, recipe: Recipe) -> None:
        self._space, self._rows, self._share = space, rows, recipe.diffusion_kernel_share
        size, unit = len(space.points), np.eye(len(rows), dtype=np.float32)
        columns = blocks(len(rows), max(1, _BLOCK_VALUES // size))
        diffusion = np.hstack([self._diffused(unit[:, block])[rows] for block in columns])
        self._scale = diffusion.diagonal().mean()
        self.between_labels = self._blend(self._closeness(rows), diffusion)  # (M, M)

    def times(self, coefficients: Floats) -> Floats:
        """The (N, M) kernel, which is never built, times (M, C) coefficients."""
        parts = blocks(len(self._space.points), max(1, _BLOCK_VALUES // len(self._rows)))
        closeness = np.vstack([self._closeness(part) @ coefficients for part in parts])
        return self._blend(closeness, self._diffused(coefficients))

    def _blend(self, closeness: Floats, diffusion: Floats) -> Floats:
        return (1 - self._share) * closeness + self._share / self._scale * diffusion

    def _closeness(self, rows: Rows | slice) -> Floats:
        points = self._space.points
        return np.exp(points[rows] @ points[self._rows].T - 1)

    def _diffused(self, at_labels: Floats) -> Floats:
        values = np.zeros((len(self._space.points), at_labels.shape[1]), np.float32)
        values[self._rows] = at_labels
        return self._space.diffuse(values)
